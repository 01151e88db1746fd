/* The guest changes its lists while they are read, and memory that it frees can go to any of its
 * users. So a list counts only if each entry points back to the one before it, and an entry only if
 * a second walk, after its symbols were read, finds it unchanged. */
#include "host/memory/loaded_code.h"

#include "host/base/string_hash.h"
#include "host/model/limits.h"

#include <elf.h>

#define MAX_STRUCT 8192
#define MAX_MODULE_SYMBOLS (1U << 20)
#define MAX_MODULE_STRINGS (64 * VP_MIB)
#define MAX_KALLSYMS_BYTES (64 * VP_MIB)
#define MODULE_NAME 56
#define CUT_NAME 127
#define MODULE_STATE_UNFORMED 3
#define EXPORT_SIZE 12
#define WALKS 3

/* A kind of list, by the names that kallsyms and BTF have for its parts. */
static const struct list_kind {
	const char *head, *head_member;
	const char *link, *start, *end, *size, *name;
	const char *fixed_name, *owner;
} kinds[] = {
	{ "modules", .link = "module.list", .name = "module.name" },
	{ "ftrace_ops_trampoline_list", .link = "ftrace_ops.list", .start = "ftrace_ops.trampoline",
	  .size = "ftrace_ops.trampoline_size", .fixed_name = "ftrace_trampoline",
	  .owner = "__builtin__ftrace" },
	{ "bpf_kallsyms", .link = "bpf_ksym.lnode", .start = "bpf_ksym.start",
	  .end = "bpf_ksym.end", .name = "bpf_ksym.name", .owner = "bpf" },
	{ "kprobe_insn_slots", "kprobe_insn_cache.pages", .link = "kprobe_insn_page.list",
	  .start = "kprobe_insn_page.insns", .fixed_name = "kprobe_insn_page",
	  .owner = "__builtin__kprobes" },
	{ "kprobe_optinsn_slots", "kprobe_insn_cache.pages", .link = "kprobe_insn_page.list",
	  .start = "kprobe_insn_page.insns", .fixed_name = "kprobe_optinsn_page",
	  .owner = "__builtin__kprobes" },
};

struct list {
	const struct list_kind *kind;
	uint64_t head;
	uint32_t link, start, end, size, name;
	uint32_t read_size; /* of an entry, up to the last member that is needed */
};

struct module_layout {
	uint32_t state, kallsyms, core_kallsyms, exports, export_count, sysfs_node;
	uint32_t symtab, symbol_count, strtab, typetab; /* of struct mod_kallsyms */
	uint32_t node_id;				/* of struct kernfs_node */
	bool has_exports, has_sysfs, has_typetab;
};

struct vp_code_lists {
	const struct vp_address_space *space;
	struct list lists[VP_COUNT(kinds)];
	size_t count;
	struct module_layout module;
};

/* What a walk takes from one entry. */
struct list_entry {
	uint64_t address, start, size;
	uint64_t kallsyms, exports, export_count, sysfs_node, instance; /* of a module */
	char name[VP_MAX_KERNEL_NAME + 1];
};

/* Finds a member of a struct, and extends `*extent` to its end. A NULL path succeeds without a
 * member. */
static bool locate(const struct vp_btf *btf, const char *path, size_t size, uint32_t *offset,
		   uint32_t *extent)
{
	if (!path)
		return true;
	if (!vp_btf_offset(btf, path, offset) || *offset > MAX_STRUCT)
		return false;
	if (extent)
		*extent = MAX(*extent, *offset + (uint32_t)size);
	return true;
}

static bool locate_module(const struct vp_btf *btf, struct module_layout *m, uint32_t *extent)
{
	m->has_exports = locate(btf, "module.syms", 8, &m->exports, extent) &&
			 locate(btf, "module.num_syms", 4, &m->export_count, extent);
	m->has_sysfs = locate(btf, "module.mkobj.kobj.sd", 8, &m->sysfs_node, extent) &&
		       locate(btf, "kernfs_node.id", 8, &m->node_id, NULL);
	m->has_typetab = locate(btf, "mod_kallsyms.typetab", 8, &m->typetab, NULL);
	return locate(btf, "module.state", 4, &m->state, extent) &&
	       locate(btf, "module.kallsyms", 8, &m->kallsyms, extent) &&
	       locate(btf, "module.core_kallsyms", 0, &m->core_kallsyms, NULL) &&
	       locate(btf, "mod_kallsyms.symtab", 8, &m->symtab, NULL) &&
	       locate(btf, "mod_kallsyms.num_symtab", 4, &m->symbol_count, NULL) &&
	       locate(btf, "mod_kallsyms.strtab", 8, &m->strtab, NULL);
}

static bool locate_list(const struct vp_btf *btf, struct list *l)
{
	const struct list_kind *kind = l->kind;
	uint32_t head_offset = 0;
	bool found = locate(btf, kind->head_member, 0, &head_offset, NULL) &&
		     locate(btf, kind->link, 16, &l->link, &l->read_size) &&
		     locate(btf, kind->start, 8, &l->start, &l->read_size) &&
		     locate(btf, kind->end, 8, &l->end, &l->read_size) &&
		     locate(btf, kind->size, 8, &l->size, &l->read_size) &&
		     locate(btf, kind->name, MODULE_NAME, &l->name, &l->read_size);
	l->head += head_offset;
	return found;
}

struct vp_code_lists *vp_code_lists_new(const struct vp_address_space *space,
					const struct vp_kallsyms_table *symbols,
					const struct vp_btf *btf, const char **unknown)
{
	struct vp_code_lists *lists = g_new0(struct vp_code_lists, 1);
	lists->space = space;
	for (const struct list_kind *kind = kinds; kind < kinds + VP_COUNT(kinds); kind++) {
		struct list l = { kind, .head = vp_kallsyms_table_lookup(symbols, kind->head) };
		if (!l.head)
			continue;
		if (locate_list(btf, &l) &&
		    (kind->owner || locate_module(btf, &lists->module, &l.read_size)))
			lists->lists[lists->count++] = l;
		else if (!*unknown)
			*unknown = kind->head;
	}
	return lists;
}

void vp_code_lists_free(struct vp_code_lists *lists)
{
	g_free(lists);
}

static uint64_t read_field(const struct vp_buffer *bytes, uint64_t offset, size_t size)
{
	struct vp_cursor c = vp_buffer_cursor(bytes);
	vp_cursor_bytes(&c, offset);
	return vp_cursor_uint(&c, size);
}

struct list_walk {
	const struct vp_code_lists *lists;
	const struct list *list;
	GArray *entries;
};

/* Returns false for an entry that kallsyms leaves out. */
static bool decode_entry(const struct list_walk *w, const struct vp_buffer *bytes,
			 struct list_entry *e)
{
	const struct list *l = w->list;
	const struct module_layout *m = &w->lists->module;
	if (l->kind->name)
		memcpy(e->name, bytes->data + l->name,
		       MIN(bytes->len - l->name, sizeof(e->name) - 1));
	else
		g_strlcpy(e->name, l->kind->fixed_name, sizeof(e->name));
	if (l->kind->owner) {
		e->start = read_field(bytes, l->start, 8);
		e->size = l->kind->end	  ? read_field(bytes, l->end, 8) - e->start
			  : l->kind->size ? read_field(bytes, l->size, 8)
					  : VP_PAGE;
		return e->name[0];
	}
	e->kallsyms = read_field(bytes, m->kallsyms, 8);
	e->exports = m->has_exports ? read_field(bytes, m->exports, 8) : 0;
	e->export_count = m->has_exports ? read_field(bytes, m->export_count, 4) : 0;
	e->sysfs_node = m->has_sysfs ? read_field(bytes, m->sysfs_node, 8) : 0;
	return e->name[0] && read_field(bytes, m->state, 4) != MODULE_STATE_UNFORMED;
}

static bool walk_list(void *context)
{
	struct list_walk *w = context;
	const struct list *l = w->list;
	const struct vp_address_space *space = w->lists->space;
	VP_AUTO_BUFFER bytes = { 0 };
	g_array_set_size(w->entries, 0);
	uint64_t previous = l->head, link = vp_space_word(space, l->head);
	for (size_t count = 0; link != l->head; count++) {
		struct list_entry entry = { .address = link - l->link };
		if (count == VP_MAX_REGIONS_AT_ONCE ||
		    !vp_space_load(space, entry.address, l->read_size, &bytes) ||
		    read_field(&bytes, l->link + 8, 8) != previous)
			return false;
		if (decode_entry(w, &bytes, &entry))
			g_array_append_val(w->entries, entry);
		previous = link;
		link = read_field(&bytes, l->link, 8);
	}
	return vp_space_word(space, l->head + 8) == previous;
}

/* Returns the entries of a list, or none if it cannot be read. */
static GArray *read_list(const struct vp_code_lists *lists, const struct list *list,
			 struct vp_error *fault)
{
	struct list_walk w = { lists, list, g_array_new(FALSE, FALSE, sizeof(struct list_entry)) };
	struct vp_error err;
	int r = -EBADMSG;
	for (unsigned i = 0; i < WALKS && r == -EBADMSG; i++)
		r = vp_ram_prove(lists->space->ram, walk_list, &w, &err);
	if (r < 0) {
		vp_error_format(fault, "cannot follow the list '%s': %.800s", list->kind->head,
				err.message);
		g_array_set_size(w.entries, 0);
	}
	/* A module that is loaded again often gets the same addresses, but never the same inode. */
	for (guint i = 0; i < w.entries->len; i++) {
		struct list_entry *e = &g_array_index(w.entries, struct list_entry, i);
		if (e->sysfs_node)
			e->instance =
				vp_space_word(lists->space, e->sysfs_node + lists->module.node_id);
	}
	return w.entries;
}

struct module_reader {
	const struct vp_code_lists *lists;
	const struct list_entry *entry;
	struct vp_loaded_code *code;
	struct vp_buffer symbols, strings, types;
	GHashTable *exports; /* of the address and the name of each */
};

static void clear_module_reader(struct module_reader *r)
{
	vp_buffer_clear(&r->symbols);
	vp_buffer_clear(&r->strings);
	vp_buffer_clear(&r->types);
	g_hash_table_unref(r->exports);
}

/* Appends the rest of a string, whose end may be the end of what is mapped. */
static bool append_string(const struct vp_address_space *space, uint64_t address,
			  struct vp_buffer *out)
{
	for (size_t done = 0; done < VP_PAGE;) {
		size_t part = MIN(VP_MAX_KERNEL_NAME, VP_PAGE - (address + done) % VP_PAGE);
		uint8_t *to = vp_buffer_room(out, part);
		if (!vp_space_read(space, address + done, to, part))
			return false;
		out->len += part;
		done += part;
		if (memchr(to, 0, part))
			return true;
	}
	return false;
}

static char *export_key(uint64_t address, const char *name)
{
	return g_strdup_printf("%" PRIx64 " %.*s", address, VP_MAX_KERNEL_NAME, name);
}

/* The exports only decide the case of a symbol's type letter, so one that cannot be read is
 * skipped. An export begins with the distances from itself to its symbol and to its name. */
static void read_exports(struct module_reader *r)
{
	const struct vp_address_space *space = r->lists->space;
	VP_AUTO_BUFFER name = { 0 };
	for (uint64_t i = 0; i < MIN(r->entry->export_count, r->types.len); i++) {
		uint64_t at = r->entry->exports + i * EXPORT_SIZE;
		uint64_t distances = vp_space_word(space, at);
		name.len = 0;
		if (!distances ||
		    !append_string(space, at + 4 + (uint64_t)(int32_t)(distances >> 32), &name))
			return;
		g_hash_table_add(r->exports,
				 export_key(at + (uint64_t)(int32_t)distances, (char *)name.data));
	}
}

static Elf64_Sym symbol_at(const struct module_reader *r, size_t index)
{
	Elf64_Sym symbol;
	memcpy(&symbol, r->symbols.data + index * sizeof(symbol), sizeof(symbol));
	return symbol;
}

/* Once a module has started, it keeps its names end to end in the order of its symbols. Older
 * kernels leave a gap after one that they have cut. */
static bool names_are_packed(const struct module_reader *r)
{
	uint64_t expected = 0;
	for (size_t i = 1; i < r->types.len; i++) {
		uint32_t offset = symbol_at(r, i).st_name;
		if ((expected && offset != expected) || !g_ascii_isgraph(r->types.data[i]))
			return false;
		/* The strings end after the last name, but every name could run that far. */
		size_t len = strnlen((char *)r->strings.data + offset, CUT_NAME);
		expected = len < CUT_NAME ? offset + len + 1 : 0;
	}
	return true;
}

/* Until Linux 5.2 added `typetab`, the letter of a symbol's type replaced its st_info, or in 5.0
 * and 5.1 its st_size. A real st_info is below every such letter. */
static void take_types_from_symbols(struct module_reader *r, size_t count)
{
	r->types.len = 0;
	for (size_t i = 0; i < count; i++) {
		Elf64_Sym symbol = symbol_at(r, i);
		const bool is_in_size = symbol.st_info < '?';
		vp_buffer_u8(&r->types, is_in_size ? (uint8_t)symbol.st_size : symbol.st_info);
		symbol.st_size = is_in_size ? 1 : symbol.st_size;
		memcpy(r->symbols.data + i * sizeof(symbol), &symbol, sizeof(symbol));
	}
}

static bool load_module(void *context)
{
	struct module_reader *r = context;
	const struct vp_address_space *space = r->lists->space;
	const struct module_layout *m = &r->lists->module;
	const uint64_t at = r->entry->kallsyms, strings = vp_space_word(space, at + m->strtab);
	uint32_t count, last_name = 0;
	if (!vp_space_read(space, at + m->symbol_count, &count, sizeof(count)) || !count ||
	    count > MAX_MODULE_SYMBOLS ||
	    !vp_space_load(space, vp_space_word(space, at + m->symtab), count * sizeof(Elf64_Sym),
			   &r->symbols))
		return false;
	if (!m->has_typetab)
		take_types_from_symbols(r, count);
	else if (!vp_space_load(space, vp_space_word(space, at + m->typetab), count, &r->types))
		return false;
	for (size_t i = 0; i < count; i++)
		last_name = MAX(last_name, symbol_at(r, i).st_name);
	return last_name < MAX_MODULE_STRINGS &&
	       vp_space_load(space, strings, last_name, &r->strings) &&
	       append_string(space, strings + last_name, &r->strings) &&
	       (at != r->entry->address + m->core_kallsyms || names_are_packed(r));
}

static void print_module(struct module_reader *r, size_t limit)
{
	struct vp_loaded_code *code = r->code;
	struct vp_span text = { UINT64_MAX, 0 };
	for (size_t i = 0; i < r->types.len && code->kallsyms.len <= limit; i++) {
		Elf64_Sym symbol = symbol_at(r, i);
		const char *name = (char *)r->strings.data + symbol.st_name;
		char type = g_ascii_tolower((char)r->types.data[i]);
		/* While a module starts, it also lists the weak symbols that nothing defines. */
		if (!name[0] || (type == 'w' && !symbol.st_value))
			continue;
		if (type == 't' || type == 'w') {
			text.from = MIN(text.from, symbol.st_value);
			text.until = MAX(text.until, vp_add_sat(symbol.st_value, symbol.st_size));
		}
		g_autofree char *key =
			g_hash_table_size(r->exports) ? export_key(symbol.st_value, name) : NULL;
		if (key && g_hash_table_contains(r->exports, key))
			type = g_ascii_toupper(type);
		vp_kallsyms_put_line(&code->kallsyms, symbol.st_value, type, name, code->name);
	}
	code->start = text.until ? text.from : 0;
	code->size = text.until - code->start;
}

static int read_module(const struct vp_code_lists *lists, const struct list_entry *entry,
		       size_t limit, struct vp_loaded_code *code, struct vp_error *err)
{
	VP_AUTO(clear_module_reader)
	struct module_reader r = { lists, entry, code,
				   .exports = g_hash_table_new_full(vp_string_hash, g_str_equal,
								    g_free, NULL) };
	VP_TRY(vp_ram_prove(lists->space->ram, load_module, &r, err));
	read_exports(&r);
	print_module(&r, limit);
	return 0;
}

static void clear_code(void *pointer)
{
	struct vp_loaded_code *code = pointer;
	g_free(code->identity);
	g_free(code->name);
	vp_buffer_clear(&code->kallsyms);
}

static void release_code(void *code)
{
	g_rc_box_release_full(code, clear_code);
}

void vp_code_set_free(struct vp_code_set *set)
{
	if (!set)
		return;
	g_hash_table_unref(set->by_identity);
	g_ptr_array_unref(set->items);
	g_free(set);
}

static char *identity_of(const struct list_entry *e)
{
	return g_strdup_printf("%" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %s",
			       e->address, e->start, e->size, e->kallsyms, e->instance, e->name);
}

/* One reading of all the lists. */
struct list_reading {
	const struct vp_code_lists *lists;
	const struct vp_code_set *earlier;
	struct vp_code_set *set;
	GPtrArray *found;
	size_t bytes;
	bool has_news;
};

/* Returns NULL for a module whose symbols cannot be read. */
static struct vp_loaded_code *code_of(struct list_reading *r, const struct list_kind *kind,
				      const struct list_entry *entry)
{
	g_autofree char *identity = identity_of(entry);
	struct vp_loaded_code *code =
		r->earlier ? g_hash_table_lookup(r->earlier->by_identity, identity) : NULL;
	if (code)
		return g_rc_box_acquire(code);
	r->has_news = true;
	code = g_rc_box_new0(struct vp_loaded_code);
	*code = (struct vp_loaded_code){ g_steal_pointer(&identity), g_strdup(entry->name),
					 !kind->owner, entry->start, .size = entry->size };
	struct vp_error err;
	if (kind->owner) {
		vp_kallsyms_put_line(&code->kallsyms, code->start, 't', code->name, kind->owner);
	} else if (read_module(r->lists, entry, MAX_KALLSYMS_BYTES - r->bytes, code, &err) < 0) {
		vp_error_format(&r->set->fault, "cannot read the symbols of %.64s: %.800s",
				entry->name, err.message);
		g_clear_pointer(&code, release_code);
	}
	return code;
}

static bool is_in_place(const struct vp_code_lists *lists, const struct vp_loaded_code *code)
{
	const bool has_no_code = code->is_module && !code->start && !code->size;
	return has_no_code ||
	       vp_space_may_have_code(lists->space,
				      (struct vp_span){ code->start, code->start + code->size });
}

static void take_entries(struct list_reading *r, const struct list_kind *kind,
			 const GArray *entries)
{
	for (guint i = 0; i < entries->len && r->bytes <= MAX_KALLSYMS_BYTES; i++) {
		struct vp_loaded_code *code =
			code_of(r, kind, &g_array_index(entries, struct list_entry, i));
		if (!code)
			continue;
		r->bytes += code->kallsyms.len;
		if (r->bytes > MAX_KALLSYMS_BYTES)
			vp_error_format(&r->set->fault,
					"it is past the limit of %llu MiB of their symbols",
					MAX_KALLSYMS_BYTES / VP_MIB);
		else if (!is_in_place(r->lists, code))
			vp_error_format(&r->set->fault, "%.64s has code where Linux has none",
					code->name);
		else
			g_ptr_array_add(r->found, g_rc_box_acquire(code));
		release_code(code);
	}
}

static GHashTable *read_identities(const struct vp_code_lists *lists, struct vp_error *fault)
{
	GHashTable *identities = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	for (size_t i = 0; i < lists->count; i++) {
		g_autoptr(GArray) entries = read_list(lists, &lists->lists[i], fault);
		for (guint j = 0; j < entries->len; j++)
			g_hash_table_add(identities, identity_of(&g_array_index(
							     entries, struct list_entry, j)));
	}
	return identities;
}

struct vp_code_set *vp_code_lists_read(const struct vp_code_lists *lists,
				       const struct vp_code_set *earlier)
{
	struct vp_code_set *set = g_new0(struct vp_code_set, 1);
	set->items = g_ptr_array_new_with_free_func(release_code);
	set->by_identity = g_hash_table_new(vp_string_hash, g_str_equal);
	set->seen_at = vp_now();
	if (!lists)
		return set;
	g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(release_code);
	struct list_reading r = { lists, earlier, set, .found = found };
	for (size_t i = 0; i < lists->count; i++) {
		g_autoptr(GArray) entries = read_list(lists, &lists->lists[i], &set->fault);
		take_entries(&r, lists->lists[i].kind, entries);
	}
	if (r.has_news)
		set->seen_at = vp_now();
	g_autoptr(GHashTable) still_there = r.has_news ? read_identities(lists, &set->fault) : NULL;
	VP_EACH(struct vp_loaded_code, code, found) {
		if (still_there && !g_hash_table_contains(still_there, code->identity))
			continue;
		g_hash_table_insert(set->by_identity, code->identity, code);
		g_ptr_array_add(set->items, g_rc_box_acquire(code));
	}
	return set;
}
