#include "host/symbols/kallsyms.h"

#include "common/text.h"
#include "host/base/string_hash.h"
#include "host/model/limits.h"

#include <stdlib.h>

#define PAGE 4096ULL
#define MAX_WORDS 16
#define MAX_IMAGE_SIZE (1ULL << 29)
/* kallsyms gives no sizes. A BPF program may be large, a trampoline is not. */
#define MAX_UNSIZED_PROGRAM (16 * PAGE)

/* Returns 16 or more for any other character. */
static unsigned hex_value(char c)
{
	unsigned digit = (unsigned)c - '0', letter = ((unsigned)c | 0x20) - 'a';
	return digit < 10 ? digit : letter < 6 ? letter + 10 : 16;
}

static bool parse_address(const char *word, struct vp_kallsyms_line *line)
{
	word += word[0] == '0' && word[1] == 'x' ? 2 : 0;
	size_t digits = 0;
	uint64_t address = 0;
	for (unsigned digit; (digit = hex_value(word[digits])) < 16; digits++)
		address = address << 4 | digit;
	line->address = address;
	line->digits = (uint8_t)digits;
	return !word[digits] && (digits == 8 || digits == 16);
}

/* Words before the address are a prompt that ssh or sudo left on the line. */
static bool parse_line(char *text, struct vp_kallsyms_line *line)
{
	char *words[MAX_WORDS];
	size_t count = vp_text_split(text, words, MAX_WORDS);
	for (size_t i = 0; i + 2 < count; i++) {
		if (words[i + 1][1] || !parse_address(words[i], line))
			continue;
		line->type = words[i + 1][0];
		line->name = words[i + 2];
		line->owner = NULL;
		if (i + 3 == count)
			return true;
		char *owner = words[i + 3], *end = strchr(owner, ']');
		if (owner[0] != '[' || !end || end == owner + 1)
			return false;
		*end = '\0';
		line->owner = owner + 1;
		return true;
	}
	return false;
}

bool vp_kallsyms_next(char **text, struct vp_kallsyms_line *line)
{
	while (*text)
		if (parse_line(strsep(text, "\n"), line))
			return true;
	return false;
}

static bool is_code(const struct vp_kallsyms_line *line)
{
	/* '$' starts Arm's mapping symbols; a livepatch's ".klp.sym" ones point at others' code. */
	return ((line->type | 0x20) == 't' || (line->type | 0x20) == 'w') && line->name[0] != '$' &&
	       (line->name[0] != '.' || !g_str_has_prefix(line->name, ".klp.sym"));
}

static bool is_marker(const char *name)
{
	return name[0] == '_' &&
	       (g_str_has_suffix(name, "text") || g_str_has_suffix(name, "_start") ||
		g_str_has_suffix(name, "_end") || g_str_has_suffix(name, "_begin"));
}

/* Of several names for an address the last one stays, so markers go first. */
static int by_address(const void *left, const void *right)
{
	const struct vp_kallsyms_line *a = left, *b = right;
	if (a->address != b->address)
		return vp_compare(a->address, b->address);
	if (is_marker(a->name) != is_marker(b->name))
		return is_marker(a->name) ? -1 : 1;
	return vp_compare((uintptr_t)a->name, (uintptr_t)b->name);
}

/* The kernel's own lines are in order already, so only the stretches that are not get sorted. */
static void sort_lines(GArray *lines)
{
	struct vp_kallsyms_line *all = (void *)lines->data;
	uint64_t *lowest_from = g_new(uint64_t, lines->len + 1);
	lowest_from[lines->len] = UINT64_MAX;
	for (guint i = lines->len; i--;)
		lowest_from[i] = MIN(lowest_from[i + 1], all[i].address);
	uint64_t highest = 0;
	for (guint first = 0, next = 1; next <= lines->len; next++) {
		highest = MAX(highest, all[next - 1].address);
		if (next < lines->len && highest >= lowest_from[next])
			continue;
		if (next - first > 1)
			qsort(&all[first], next - first, sizeof(*all), by_address);
		first = next;
	}
	g_free(lowest_from);
}

static void add_symbol(struct vp_region *region, const struct vp_kallsyms_line *line)
{
	vp_symtab_add(region->symbols, line->address, MAX(region->end - line->address, 1),
		      line->name, strnlen(line->name, VP_MAX_KERNEL_NAME));
}

/* What follows the end of a section is data, up to the next function. */
static void drop_end_markers(struct vp_region *core)
{
	struct vp_symtab *t = core->symbols;
	for (size_t i = 0; i < vp_symtab_count(t); i++) {
		struct vp_symbol *symbol = vp_symtab_at(t, i);
		const char *name = vp_symtab_name(t, symbol);
		if (name[0] != '_' ||
		    (strcmp(name, "_etext") != 0 && strcmp(name, "_einittext") != 0))
			continue;
		core->text_end = MIN(core->text_end, symbol->start);
		symbol->size = 0;
	}
	vp_symtab_finish(t);
}

/* The last symbol only marks the end: nothing says how far it reaches. */
static struct vp_region *build_core(const GArray *lines)
{
	g_autoptr(GPtrArray) code = g_ptr_array_new();
	for (guint i = 0; i < lines->len; i++) {
		struct vp_kallsyms_line *line = &g_array_index(lines, struct vp_kallsyms_line, i);
		if (!line->owner && is_code(line))
			g_ptr_array_add(code, line);
	}
	if (!code->len)
		return NULL;
	/* Per-CPU offsets and fixed pages lie far from the image. */
	struct vp_kallsyms_line **sorted = (struct vp_kallsyms_line **)code->pdata;
	guint first = 0, last = code->len - 1, middle = code->len / 2;
	while (sorted[middle]->address - sorted[first]->address > MAX_IMAGE_SIZE)
		first++;
	while (sorted[last]->address - sorted[middle]->address > MAX_IMAGE_SIZE)
		last--;
	struct vp_region *core = vp_region_new(VP_REGION_CORE, "kernel", sorted[first]->address,
					       sorted[last]->address);
	for (guint i = first; i <= last; i++)
		add_symbol(core, sorted[i]);
	vp_symtab_finish(core->symbols);
	drop_end_markers(core);
	return core;
}

struct builder {
	struct vp_snapshot *snapshot;
	const struct vp_kallsyms_line *lines;
	size_t count;
	GHashTable *parts_by_name, *parts_by_address, *modules;
};

static uint64_t next_address(const struct builder *b, size_t index)
{
	size_t next =
		vp_upper_bound(b->lines, b->count, sizeof(*b->lines), b->lines[index].address);
	return next < b->count ? b->lines[next].address : VP_FOREVER;
}

static bool is_generated(const char *owner)
{
	return !strcmp(owner, "bpf") || g_str_has_prefix(owner, "__builtin__");
}

static void add_generated(struct builder *b, size_t index)
{
	const struct vp_kallsyms_line *line = &b->lines[index];
	const struct vp_kernel_part *part =
		g_hash_table_lookup(b->parts_by_address, &line->address);
	uint64_t size = part					    ? part->size
			: g_str_has_prefix(line->name, "bpf_prog_") ? MAX_UNSIZED_PROGRAM
								    : PAGE;
	struct vp_region *region =
		vp_region_new(VP_REGION_GENERATED, line->name, line->address,
			      MIN(vp_add_sat(line->address, size), next_address(b, index)));
	region->life.from = part ? part->loaded_at : 0;
	g_ptr_array_add(b->snapshot->others, region);
}

/* A module is bounded by its text symbols: since Linux 6.4 its size covers scattered pieces. Its
 * last function gets up to the end of the next page, as in perf. */
static void add_module(struct builder *b, size_t first, size_t last)
{
	const char *name = b->lines[first].owner;
	const struct vp_kernel_part *part = g_hash_table_lookup(b->parts_by_name, name);
	uint64_t end = MIN(vp_add_sat(b->lines[last].address, 2 * PAGE - 1) & -PAGE,
			   next_address(b, last));
	if (part && part->start && b->lines[last].address - part->start < part->size)
		end = MIN(end, vp_add_sat(part->start, part->size));
	struct vp_region *region =
		vp_region_new(VP_REGION_MODULE, name, b->lines[first].address, end);
	for (size_t i = first; i <= last; i++)
		if (is_code(&b->lines[i]) && !g_strcmp0(b->lines[i].owner, name))
			add_symbol(region, &b->lines[i]);
	vp_symtab_finish(region->symbols);
	if (part) {
		region->life.from = part->loaded_at;
		region->instance = part->instance;
		region->symbols->id = part->id;
	}

	/* perf knows one map for a module. A second piece is init code, which is soon freed. */
	struct vp_region *rival = g_hash_table_lookup(b->modules, region->name);
	if (rival && vp_symtab_count(rival->symbols) >= vp_symtab_count(region->symbols))
		vp_region_free(region);
	else
		g_hash_table_replace(b->modules, region->name, region);
}

static size_t end_of_run(const struct builder *b, size_t first)
{
	size_t last = first;
	for (size_t i = first + 1; i < b->count; i++) {
		if (!is_code(&b->lines[i]))
			continue;
		if (g_strcmp0(b->lines[i].owner, b->lines[first].owner) != 0 ||
		    b->lines[i].address - b->lines[last].address > 256 * PAGE)
			break;
		last = i;
	}
	return last;
}

static void build_others(struct vp_snapshot *snapshot, const GArray *lines, const GArray *parts)
{
	g_autoptr(GHashTable) by_name = g_hash_table_new(vp_string_hash, g_str_equal);
	g_autoptr(GHashTable) by_start = g_hash_table_new(g_int64_hash, g_int64_equal);
	g_autoptr(GHashTable) modules = g_hash_table_new_full(vp_string_hash, g_str_equal, NULL,
							      (GDestroyNotify)vp_region_free);
	for (guint i = 0; i < parts->len; i++) {
		struct vp_kernel_part *part = &g_array_index(parts, struct vp_kernel_part, i);
		if (part->name[0])
			g_hash_table_insert(by_name, (char *)part->name, part);
		else
			g_hash_table_insert(by_start, &part->start, part);
	}
	struct builder b = {
		snapshot, (void *)lines->data, lines->len, by_name, by_start, modules
	};
	for (size_t i = 0; i < b.count && snapshot->others->len + g_hash_table_size(modules) <=
						  VP_MAX_REGIONS_AT_ONCE;
	     i++) {
		if (!b.lines[i].owner || !is_code(&b.lines[i]))
			continue;
		if (is_generated(b.lines[i].owner)) {
			add_generated(&b, i);
		} else {
			size_t last = end_of_run(&b, i);
			add_module(&b, i, last);
			i = last;
		}
	}
	GHashTableIter each;
	g_hash_table_iter_init(&each, modules);
	for (void *region; g_hash_table_iter_next(&each, NULL, &region);
	     g_hash_table_iter_steal(&each))
		g_ptr_array_add(snapshot->others, region);
}

static void note_markers(struct vp_snapshot *snapshot, const GArray *lines)
{
	bool ended = false;
	const char *last_module = NULL;
	for (guint i = 0; i < lines->len; i++) {
		const struct vp_kallsyms_line *line =
			&g_array_index(lines, struct vp_kallsyms_line, i);
		if (line->owner) {
			ended = true;
			last_module = is_generated(line->owner) ? NULL : line->owner;
		} else if (line->name[0] != '_') {
			continue;
		} else if (!strcmp(line->name, "_text")) {
			snapshot->text = line->address;
		} else if (!strcmp(line->name, "_stext")) {
			snapshot->stext = line->address;
		} else if (!strcmp(line->name, "_etext") || !strcmp(line->name, "_einittext")) {
			ended = true;
		}
	}
	snapshot->has_end = ended;
	snapshot->last_module = g_strdup(last_module);
}

int vp_kallsyms_parse(char *text, const GArray *parts, struct vp_snapshot **out,
		      struct vp_error *err)
{
	g_autoptr(GArray) lines = g_array_new(FALSE, FALSE, sizeof(struct vp_kallsyms_line));
	size_t hidden = 0;
	for (struct vp_kallsyms_line line; vp_kallsyms_next(&text, &line);) {
		if (lines->len >= VP_SYMTAB_MAX_SYMBOLS)
			return vp_error_set(err, EFBIG, "it is past the limit of %d kernel symbols",
					    VP_SYMTAB_MAX_SYMBOLS);
		if (line.address)
			g_array_append_val(lines, line);
		else
			hidden += is_code(&line);
	}
	/* kptr_restrict zeroes the addresses instead of failing the read. */
	if (hidden > lines->len)
		return vp_error_set(err, EPERM,
				    "every address is zero: the guest hides them. Read it as "
				    "root, with sysctl kernel.kptr_restrict at 0 or 1");
	struct vp_snapshot *snapshot = vp_snapshot_new();
	note_markers(snapshot, lines);
	sort_lines(lines);
	snapshot->core = build_core(lines);
	build_others(snapshot, lines, parts);
	*out = snapshot;
	return 0;
}
