/* The kernel's map names a reference symbol and gives its address, so a kallsyms from another boot
 * of the same kernel can be moved into place. Modules lie elsewhere in each boot. One is named only
 * if the kernel has not moved, or if it is loaded here with the recording's build-id. */
#include "host/import/kernel_maps.h"

#include "common/proc_modules.h"
#include "host/base/perf_tool.h"
#include "host/base/string_hash.h"
#include "host/import/pasted_text.h"
#include "host/model/kernel.h"
#include "host/model/limits.h"
#include "host/symbols/file_store.h"
#include "host/symbols/kallsyms.h"

#include <stdio.h>

#define OWN_KALLSYMS "/proc/kallsyms"
#define MAX_NOTES_BYTES (1 << 16)
#define MAX_TEXT_BYTES ((size_t)VP_MAX_KALLSYMS_MIB << 20)
#define ADDRESS_DIGITS 16
/* No function of a kernel is larger, and a module's map ends within two pages of its last one. */
#define MAX_LAST_FUNCTION (64 << 10)
#define MAX_LAST_OF_MODULE (8 << 10)

struct kernel_map {
	uint64_t start, end;
	char *file;
	char *shown;  /* "[MODULE]" for a module */
	char *module; /* as in kallsyms; NULL for the kernel proper */
	struct vp_buildid id;
};

struct vp_kernel_maps {
	const struct vp_header *header;
	uint32_t machine_pid;
	struct kernel_map core; /* its file is NULL until it has come */
	char *reference;
	uint64_t reference_address;
	bool ends_early; /* the last symbol of the kernel proper is missing */
	GArray *modules;
	GHashTable *files; /* by the id of a region */
};

static void clear_map(void *map)
{
	g_free(((struct kernel_map *)map)->file);
	g_free(((struct kernel_map *)map)->shown);
	g_free(((struct kernel_map *)map)->module);
}

struct vp_kernel_maps *vp_kernel_maps_new(const struct vp_header *header, uint32_t machine_pid)
{
	struct vp_kernel_maps *k = g_new(struct vp_kernel_maps, 1);
	*k = (struct vp_kernel_maps){
		.header = header,
		.machine_pid = machine_pid,
		.modules = g_array_new(FALSE, FALSE, sizeof(struct kernel_map)),
		.files = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
	};
	g_array_set_clear_func(k->modules, clear_map);
	return k;
}

void vp_kernel_maps_free(struct vp_kernel_maps *k)
{
	if (!k)
		return;
	clear_map(&k->core);
	g_free(k->reference);
	g_array_unref(k->modules);
	g_hash_table_unref(k->files);
	g_free(k);
}

/* A module's map is called "[kvm_amd]", or has a path such as "/lib/modules/kvm-amd.ko.xz". */
static char *module_name(const char *file)
{
	const char *name = file[0] == '[' ? file + 1 : strrchr(file, '/') + 1;
	return g_strdelimit(g_strndup(name, strcspn(name, ".]")), "-", '_');
}

void vp_kernel_maps_add(struct vp_kernel_maps *k, const struct vp_task_event *map,
			const struct vp_file_identity *identity)
{
	struct kernel_map added = { .start = map->start,
				    .end = vp_add_sat(map->start, map->len),
				    .id = identity->id };
	const char *bracket = strchr(map->name, ']');
	if (bracket && (g_str_has_prefix(map->name, "[kernel.kallsyms") ||
			g_str_has_prefix(map->name, "[guest.kernel.kallsyms"))) {
		if (k->core.file)
			return;
		k->core = added;
		k->core.file = vp_printable(map->name, (size_t)(bracket + 1 - map->name));
		k->reference = g_strdup(bracket + 1);
		k->reference_address = map->offset;
	} else if ((map->name[0] == '[' || map->name[0] == '/') &&
		   k->modules->len < VP_MAX_REGIONS_AT_ONCE) {
		added.file = vp_printable(map->name, VP_MAX_PATH);
		added.module = module_name(added.file);
		added.shown = g_strdup_printf("[%s]", added.module);
		g_array_append_val(k->modules, added);
	}
}

void vp_kernel_maps_note(struct vp_kernel_maps *k, const struct vp_record *record)
{
	struct vp_task_event map;
	struct vp_file_identity identity;
	if (vp_record_cpumode(record) == PERF_RECORD_MISC_KERNEL &&
	    vp_sideband_parse(record->type, record->misc, vp_record_body(record), &map,
			      &identity) &&
	    map.kind == VP_TASK_MAP)
		vp_kernel_maps_add(k, &map, &identity);
}

bool vp_kernel_maps_has_core(const struct vp_kernel_maps *k)
{
	return k->core.file;
}

static struct vp_buildid id_of(const struct vp_kernel_maps *k, const struct kernel_map *map)
{
	return map->id.len || !map->file ? map->id
					 : vp_listed_build_id(k->header, k->machine_pid, map->file);
}

struct vp_buildid vp_kernel_maps_id(const struct vp_kernel_maps *k)
{
	return id_of(k, &k->core);
}

static bool notes_have(const char *path, const struct vp_buildid *id)
{
	VP_AUTO_BUFFER notes = { 0 };
	if (vp_read_file(path, MAX_NOTES_BYTES, &notes) < 0)
		return false;
	struct vp_buildid own = vp_buildid_from_notes(notes.data, notes.len);
	return vp_buildid_equal(&own, id);
}

/* Returns the address of a symbol of the kernel proper, or 0. */
static uint64_t address_in(const char *text, const char *name)
{
	size_t len = strlen(name);
	for (const char *at = text; len && (at = strstr(at, name)); at += len) {
		if (at == text || at[-1] != ' ' || (at[len] && at[len] != '\n'))
			continue;
		const char *start = at;
		while (start > text && start[-1] != '\n')
			start--;
		g_autofree char *copy = g_strndup(start, (size_t)(at + len - start));
		struct vp_kallsyms_line line;
		if (vp_kallsyms_next(&(char *){ copy }, &line))
			return line.address;
	}
	return 0;
}

/* The kernel formats each line as it is read, so this stops at the reference symbol. That is near
 * the start, after the variables of each CPU at most. */
static uint64_t own_reference_address(const struct vp_kernel_maps *k)
{
	FILE *kallsyms = fopen(OWN_KALLSYMS, "re");
	uint64_t address = 0;
	char line[VP_MAX_KERNEL_NAME + 128];
	while (kallsyms && !address && fgets(line, sizeof(line), kallsyms))
		address = address_in(line, k->reference);
	if (kallsyms)
		fclose(kallsyms);
	return address;
}

bool vp_kernel_maps_is_this_boot(const struct vp_kernel_maps *k)
{
	struct vp_buildid id = vp_kernel_maps_id(k);
	return k->reference_address && vp_recorded_here(k->header) &&
	       (!id.len || notes_have("/sys/kernel/notes", &id)) &&
	       own_reference_address(k) == k->reference_address;
}

static void put_line(const struct vp_kallsyms_line *line, uint64_t shift, struct vp_buffer *out)
{
	uint64_t address = line->address + shift;
	uint8_t *head = vp_buffer_room(out, ADDRESS_DIGITS + 3);
	for (unsigned place = ADDRESS_DIGITS; place--; address >>= 4)
		head[place] = (uint8_t) "0123456789abcdef"[address & 15];
	memcpy(head + ADDRESS_DIGITS, (char[]){ ' ', line->type, ' ' }, 3);
	out->len += ADDRESS_DIGITS + 3;
	vp_buffer_put(out, line->name, strlen(line->name));
	if (line->owner) {
		vp_buffer_put(out, "\t[", 2);
		vp_buffer_put(out, line->owner, strlen(line->owner));
		vp_buffer_u8(out, ']');
	}
	vp_buffer_u8(out, '\n');
}

/* `shifts` has what to add to the addresses of each module that is kept. The recording has its own
 * records for BPF programs, which are in no map and so are left out. The reference symbol
 * comes last: perf uses no kallsyms without it, and so none that is cut short. */
static void put_moved(const struct vp_kernel_maps *k, char *text, uint64_t shift,
		      GHashTable *shifts, struct vp_buffer *out)
{
	VP_AUTO_BUFFER last = { 0 };
	for (struct vp_kallsyms_line line; vp_kallsyms_next(&text, &line);) {
		const uint64_t *by = line.owner ? g_hash_table_lookup(shifts, line.owner) : &shift;
		if (by && line.address)
			put_line(&line, *by,
				 line.address + *by == k->reference_address ? &last : out);
	}
	vp_buffer_put(out, last.data, last.len);
}

static GHashTable *new_shifts(void)
{
	return g_hash_table_new_full(vp_string_hash, g_str_equal, NULL, g_free);
}

static const struct kernel_map *module_at(const struct vp_kernel_maps *k, guint index)
{
	return &g_array_index(k->modules, struct kernel_map, index);
}

/* perf ends the kernel's map at _etext or _edata, and once did at the first module or nowhere. */
static bool has_other_size(const struct vp_kernel_maps *k, const char *text, uint64_t shift)
{
	uint64_t etext = address_in(text, "_etext"), edata = address_in(text, "_edata");
	uint64_t end = k->core.end - shift;
	for (guint i = 0; i < k->modules->len; i++)
		if (module_at(k, i)->start - k->core.end <= 1)
			return false;
	return etext && k->core.end < UINT64_MAX - 1 && end != etext &&
	       (edata ? end != edata : end < etext);
}

int vp_kernel_maps_fit(const struct vp_kernel_maps *k, const char *path, struct vp_buffer *out,
		       struct vp_error *err)
{
	VP_AUTO_BUFFER bytes = { 0 };
	int r = vp_read_file(path, MAX_TEXT_BYTES, &bytes);
	if (r < 0)
		return vp_error_set(err, -r, "cannot read %s: %s", path, g_strerror(-r));
	if (!k->reference_address)
		return vp_error_set(err, ENODATA,
				    "the recording does not say where the host's kernel lay, so %s "
				    "cannot be placed; record as root",
				    path);
	vp_text_normalise(&bytes);
	char *text = vp_buffer_text(&bytes);
	uint64_t reference = address_in(text, k->reference);
	if (!reference)
		return vp_error_set(err, EINVAL,
				    "%s has no address for %.40s; copy the host's /proc/kallsyms "
				    "as root, with sysctl kernel.kptr_restrict at 0 or 1",
				    path, k->reference);
	uint64_t shift = k->reference_address - reference;
	if (has_other_size(k, text, shift))
		return vp_error_set(err, EINVAL,
				    "%s is of another kernel than the recording's host, whose code "
				    "has another size; give that host's /proc/kallsyms",
				    path);
	g_autoptr(GHashTable) shifts = new_shifts();
	for (guint i = 0; !shift && i < k->modules->len; i++)
		g_hash_table_insert(shifts, module_at(k, i)->module, g_new0(uint64_t, 1));
	put_moved(k, text, shift, shifts, out);
	return 0;
}

static void find_own_modules(const struct vp_kernel_maps *k, bool is_this_boot, GHashTable *shifts)
{
	VP_AUTO_BUFFER bytes = { 0 };
	if (vp_read_file("/proc/modules", MAX_TEXT_BYTES, &bytes) < 0)
		return;
	char *text = vp_buffer_text(&bytes);
	for (struct vp_kernel_part own; vp_proc_modules_next(&text, &own);) {
		for (guint i = 0; own.start && i < k->modules->len; i++) {
			const struct kernel_map *map = module_at(k, i);
			if (strcmp(map->module, own.name) != 0)
				continue;
			struct vp_buildid id = id_of(k, map);
			g_autofree char *notes = g_strdup_printf(
				"/sys/module/%s/notes/.note.gnu.build-id", own.name);
			uint64_t shift = map->start - own.start;
			if (id.len ? notes_have(notes, &id) : is_this_boot && !shift)
				g_hash_table_insert(shifts, map->module,
						    g_memdup2(&shift, sizeof(shift)));
		}
	}
}

bool vp_kernel_maps_find_symbols(const struct vp_kernel_maps *k, struct vp_buffer *out)
{
	struct vp_buildid id = vp_kernel_maps_id(k);
	bool is_this_boot = vp_kernel_maps_is_this_boot(k);
	g_autoptr(GHashTable) shifts = new_shifts();
	VP_AUTO_BUFFER bytes = { 0 };
	uint64_t reference = 0;
	if (!k->reference_address)
		return false;
	if ((is_this_boot || notes_have("/sys/kernel/notes", &id)) &&
	    vp_read_file(OWN_KALLSYMS, MAX_TEXT_BYTES, &bytes) == 0 &&
	    (reference = address_in(vp_buffer_text(&bytes), k->reference)))
		find_own_modules(k, is_this_boot, shifts);
	if (!reference && id.len) {
		/* perf caches the kallsyms of the first boot that it sees, with that boot's
		 * modules. */
		g_autofree char *cache = vp_perf_cache_dir();
		g_autofree char *path = g_strdup_printf("%s/[kernel.kallsyms]/%s/kallsyms", cache,
							vp_buildid_hex(&id).text);
		if (vp_read_file(path, MAX_TEXT_BYTES, &bytes) == 0)
			reference = address_in(vp_buffer_text(&bytes), k->reference);
	}
	if (!reference ||
	    has_other_size(k, vp_buffer_text(&bytes), k->reference_address - reference))
		return false;
	put_moved(k, vp_buffer_text(&bytes), k->reference_address - reference, shifts, out);
	return true;
}

void vp_kernel_maps_read_symbols(const struct vp_kernel_maps *k,
				 const struct vp_reader_info *profile, struct vp_buffer *out)
{
	g_autofree char *path =
		profile->directory ? g_build_filename(profile->directory, VP_HOST_KALLSYMS, NULL)
				   : NULL;
	struct vp_error ignored;
	if (!k->core.file || (path && vp_kernel_maps_fit(k, path, out, &ignored) == 0) ||
	    vp_kernel_maps_find_symbols(k, out))
		return;
	vp_note("%s lacks the symbols of the host's kernel, and this machine's are not provably "
		"the "
		"same; add them with 'virt-perf inject --kallsyms FILE'",
		profile->name);
}

/* Returns how far the map that holds an address extends beyond it. */
static uint64_t room_after(const struct vp_kernel_maps *k, uint64_t address)
{
	for (guint i = 0; i < k->modules->len; i++)
		if (address >= module_at(k, i)->start && address < module_at(k, i)->end)
			return module_at(k, i)->end - address;
	return vp_sub_sat(k->core.end, address);
}

/* Up to 0.2.0 the reference symbol came first, so only the maps show whether the file is whole. If
 * they extend far beyond its last symbol, that symbol must not name all the code whose lines are
 * missing.
 */
static void bound_last_symbol(struct vp_kernel_maps *k, char *last_line)
{
	g_autofree char *copy = g_strdup(last_line);
	struct vp_kallsyms_line line;
	if (!vp_kallsyms_next(&(char *){ copy }, &line) || line.type != 'T' ||
	    room_after(k, line.address) <= (line.owner ? MAX_LAST_OF_MODULE : MAX_LAST_FUNCTION))
		return;
	k->ends_early = !line.owner;
	if (line.owner && line.digits == ADDRESS_DIGITS)
		last_line[ADDRESS_DIGITS + 1] = 'd';
}

bool vp_kernel_maps_accept(struct vp_kernel_maps *k, char *kallsyms)
{
	size_t len = strlen(kallsyms);
	if (!len || kallsyms[len - 1] != '\n' ||
	    (k->reference[0] && address_in(kallsyms, k->reference) != k->reference_address))
		return false;
	char *before_last = memrchr(kallsyms, '\n', len - 1);
	bound_last_symbol(k, before_last ? before_last + 1 : kallsyms);
	return true;
}

/* Of several names for an address perf shows the last, even if it only marks a section. The others
 * are spoilt, so that the parser passes them over. */
static void keep_last_names(char *text)
{
	for (char *line = text, *next; (next = strchr(line, '\n')); line = next + 1)
		if (next - line > ADDRESS_DIGITS && !strncmp(line, next + 1, ADDRESS_DIGITS + 1) &&
		    g_ascii_tolower(next[ADDRESS_DIGITS + 2]) == 't')
			line[0] = '#';
}

static int by_start(const void *a, const void *b)
{
	return vp_compare(vp_load64(a), vp_load64(b));
}

static void name_file(struct vp_kernel_maps *k, const struct vp_region *region, char *file)
{
	g_hash_table_insert(k->files, g_memdup2(&region->id, sizeof(region->id)), file);
}

static void place_core(struct vp_kernel_maps *k, struct vp_snapshot *snapshot)
{
	/* An old perf lets the kernel's map cover the modules. */
	uint64_t end = k->core.end;
	for (guint i = 0; i < k->modules->len; i++)
		if (module_at(k, i)->start > k->core.start)
			end = MIN(end, vp_sub_sat(module_at(k, i)->start, VP_CORE_OVERHANG));
	if (!snapshot->core)
		snapshot->core = vp_region_new(VP_REGION_CORE, "kernel", k->core.start, end);
	else if (k->machine_pid && !k->ends_early && end > snapshot->core->end)
		vp_region_resize(snapshot->core, end); /* a guest's text has no mark at its end */
	name_file(k, snapshot->core, k->core.file);
}

struct vp_snapshot *vp_kernel_maps_snapshot(struct vp_kernel_maps *k, char *kallsyms)
{
	g_autoptr(GArray) no_parts = g_array_new(FALSE, FALSE, sizeof(struct vp_kernel_part));
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *parsed = NULL;
	struct vp_error ignored;
	keep_last_names(kallsyms);
	if (vp_kallsyms_parse(kallsyms, no_parts, &parsed, &ignored) < 0)
		parsed = vp_snapshot_new();
	g_autoptr(GHashTable) by_name = g_hash_table_new(vp_string_hash, g_str_equal);
	VP_EACH(struct vp_region, region, parsed->others)
		if (region->kind == VP_REGION_MODULE)
			g_hash_table_insert(by_name, region->name, region);

	struct vp_snapshot *snapshot = vp_snapshot_new();
	if (k->core.file) {
		snapshot->core = g_steal_pointer(&parsed->core);
		place_core(k, snapshot);
	}
	g_array_sort(k->modules, by_start);
	for (guint i = 0; i < k->modules->len; i++) {
		const struct kernel_map *map = module_at(k, i);
		/* Since Linux 6.4 a module's size counts pieces that lie elsewhere. */
		uint64_t next = i + 1 < k->modules->len ? module_at(k, i + 1)->start : UINT64_MAX;
		struct vp_region *region = vp_region_new(VP_REGION_MODULE, map->module, map->start,
							 MIN(map->end, next));
		struct vp_region *named = g_hash_table_lookup(by_name, region->name);
		if (named && named->start >= region->start) {
			struct vp_symtab *empty = region->symbols;
			region->symbols = named->symbols;
			named->symbols = empty;
		}
		name_file(k, region, map->shown);
		g_ptr_array_add(snapshot->others, region);
	}
	return snapshot;
}

const char *vp_kernel_maps_file(const struct vp_kernel_maps *k, const struct vp_region *region)
{
	return g_hash_table_lookup(k->files, &region->id);
}
