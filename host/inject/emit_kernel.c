/* Gives perf the names of a guest's kernel code: in maps where the layout has a place for a
 * kallsyms and the code lasts, and otherwise in KSYMBOL records, which can be taken back. */
#include "common/protocol.h"
#include "host/base/files.h"
#include "host/base/string_hash.h"
#include "host/inject/machine.h"

#include <zlib.h>

/* No host kernel has this symbol, so perf cannot take a host's kallsyms for the guest's. */
#define START_SYMBOL "__virt_perf_%u"
#define REFERENCE_SYMBOL START_SYMBOL "_%08lx"
#define KERNEL_NAME "[guest.kernel.kallsyms.%u]"

struct emitted_region {
	uint64_t id;
	const struct vp_region *region;
	struct vp_emit_context context; /* of its first sample */
	uint64_t end;			/* as perf knows it */
	bool functions[];		/* which of them perf knows */
};

GHashTable *vp_emitted_regions_new(void)
{
	return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
}

static char *module_name(const struct vp_region *module)
{
	bool special_to_perf = g_str_has_prefix(module->name, "vdso") ||
			       g_str_has_prefix(module->name, "vsyscall");
	return g_strdup_printf(special_to_perf ? "[_%s]" : "[%s]", module->name);
}

static void put_symbols(const struct vp_region *region, const char *owner, struct vp_buffer *text)
{
	for (size_t i = 0; i < vp_symtab_count(region->symbols); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(region->symbols, i);
		const char *name = vp_symtab_name(region->symbols, symbol);
		uint64_t address = symbol->start + region->bias;
		uint8_t *digits = vp_buffer_room(text, 16);
		for (unsigned place = 0; place < 16; place++)
			digits[place] =
				(uint8_t) "0123456789abcdef"[address >> (60 - 4 * place) & 15];
		text->len += 16;
		vp_buffer_put(text, " T ", 3);
		vp_buffer_put(text, name, strlen(name));
		if (owner) {
			vp_buffer_u8(text, '\t');
			vp_buffer_put(text, owner, strlen(owner));
		}
		vp_buffer_u8(text, '\n');
	}
}

/* perf uses a kallsyms only if it has the reference symbol that the kernel's map names. That symbol
 * comes last and holds the checksum of the rest, so a file that is cut short or foreign gives no
 * names.
 */
static int write_kallsyms(const struct vp_emit_context *c, const struct vp_region *core,
			  const GPtrArray *regions, char **reference, struct vp_error *err)
{
	VP_AUTO_BUFFER text = { 0 };
	/* This line comes first, because perf shows the later of two names for an address. */
	g_autofree char *first = g_strdup_printf("%016" PRIx64 " T " START_SYMBOL "\n", core->start,
						 c->machine->pid);
	vp_buffer_put(&text, first, strlen(first));
	put_symbols(core, NULL, &text);
	VP_EACH(const struct vp_region, region, regions) {
		if (!vp_emitter_maps_whole(c->emitter, region))
			continue;
		g_autofree char *owner = module_name(region);
		put_symbols(region, owner, &text);
	}
	*reference =
		g_strdup_printf(REFERENCE_SYMBOL, c->machine->pid, crc32_z(0, text.data, text.len));
	g_autofree char *last = g_strdup_printf("%016" PRIx64 " A %s\n", core->start, *reference);
	vp_buffer_put(&text, last, strlen(last));
	g_autofree char *path = g_strdup_printf("%s/kcore_dir__%u/kallsyms",
						c->emitter->setup.output->staging, c->machine->pid);
	return vp_save_file(path, text.data, text.len, err);
}

int vp_emit_kernel_maps(const struct vp_emit_context *c, const GPtrArray *regions,
			struct vp_error *err)
{
	const struct vp_kernel *kernel = vp_boot_kernel(c->machine->boot);
	const struct vp_region *core = vp_kernel_core(kernel);
	const uint16_t cpumode = PERF_RECORD_MISC_GUEST_KERNEL;
	const uint32_t pid = c->machine->pid;
	if (core) {
		g_autofree char *reference = NULL;
		VP_TRY(write_kallsyms(c, core, regions, &reference, err));
		/* `perf annotate` disassembles what its cache holds under the map's id. */
		struct vp_buildid id;
		if (core->text)
			VP_TRY(vp_buildid_cache_add_region(c->emitter->cache, kernel, core, &id,
							   err));
		g_autofree char *name = g_strdup_printf(KERNEL_NAME "%s", pid, reference);
		vp_synthesize_mmap(c,
				   &(struct vp_mmap_record){ cpumode, pid, core->start, core->end,
							     core->start, core->text ? &id : NULL,
							     name },
				   0);
	}
	VP_EACH(const struct vp_region, region, regions) {
		if (!vp_emitter_maps_whole(c->emitter, region))
			continue;
		/* With its real id, perf would take any file of that id from its cache, at any
		 * address. */
		struct vp_buildid id = vp_buildid_cache_region_id(kernel, region);
		g_autofree char *name = module_name(region);
		vp_synthesize_mmap(c,
				   &(struct vp_mmap_record){ cpumode, pid, region->start,
							     region->end, 0, &id, name },
				   0);
	}
	return 0;
}

/* Returns the names for which the header lists a build-id, as `perf kvm record` does. The caller
 * frees the set. */
static GHashTable *names_with_build_ids(const struct vp_emit_context *c)
{
	GHashTable *names = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	struct vp_cursor table = vp_header_feature(c->emitter->setup.header, VP_FEATURE_BUILD_ID);
	struct vp_build_id_entry entry;
	for (struct vp_record record; vp_build_id_next(&table, &entry, &record);)
		if (entry.pid == c->machine->pid)
			g_hash_table_add(names, g_strdup(entry.name));
	return names;
}

static void list_build_id(const struct vp_emit_context *c, const struct vp_region *region,
			  const char *name, GHashTable *listed)
{
	const struct vp_build_id_entry entry = { PERF_RECORD_MISC_GUEST_KERNEL, c->machine->pid,
						 region->symbols->id, name };
	if (entry.id.len && !g_hash_table_contains(listed, name))
		c->emitter->layout->put_build_id(c->emitter, &entry);
}

int vp_emit_kernel(const struct vp_emit_context *c, struct vp_error *err)
{
	struct vp_machine *machine = c->machine;
	const struct vp_kernel *kernel = vp_boot_kernel(machine->boot);
	const struct vp_region *core = vp_kernel_core(kernel);
	/* A live guest's core can come late. */
	if (machine->has_kernel && (machine->has_core || !core))
		return 0;
	machine->has_kernel = true;
	machine->has_core = core;

	g_autoptr(GHashTable) listed = names_with_build_ids(c);
	g_autofree char *core_name = g_strdup_printf(KERNEL_NAME, machine->pid);
	if (core)
		list_build_id(c, core, core_name, listed);
	g_autoptr(GPtrArray) regions = vp_kernel_regions(kernel);
	VP_EACH(const struct vp_region, region, regions) {
		if (region->kind != VP_REGION_MODULE)
			continue;
		g_autofree char *name = module_name(region);
		list_build_id(c, region, name, listed);
	}
	return c->emitter->layout->map_kernel ? c->emitter->layout->map_kernel(c, regions, err) : 0;
}

static void put_ksymbol(const struct vp_emit_context *c, const struct vp_region *region,
			size_t index, uint16_t flags, uint64_t from)
{
	const struct vp_symbol *symbol =
		region->symbols ? vp_symtab_at(region->symbols, index) : NULL;
	struct vp_buffer *record = vp_synthesize_begin(c->emitter);
	vp_buffer_le64(record, symbol ? symbol->start + region->bias : region->start);
	vp_buffer_le32(record,
		       symbol ? symbol->size : MIN(region->end - region->start, UINT32_MAX));
	vp_buffer_le16(record,
		       symbol ? PERF_RECORD_KSYMBOL_TYPE_UNKNOWN : PERF_RECORD_KSYMBOL_TYPE_BPF);
	vp_buffer_le16(record, flags);
	vp_synthesize_name(record, symbol ? vp_symtab_name(region->symbols, symbol) : region->name);
	vp_synthesize_end(c, PERF_RECORD_KSYMBOL, PERF_RECORD_MISC_GUEST_KERNEL, from);
}

/* Writes a record for each function that perf knows, as soon after `from` as perf's sorting allows.
 */
static void put_again(const struct emitted_region *emitted, uint16_t flags, uint64_t from)
{
	struct vp_emit_context c = emitted->context;
	c.origin.time = VP_FOREVER;
	for (size_t i = 0; i < vp_region_symbol_count(emitted->region); i++)
		if (emitted->functions[i])
			put_ksymbol(&c, emitted->region, i, flags, from);
}

/* Returns true if the region has gone, and is to be forgotten. */
static gboolean follow_region(void *key, void *value, void *time)
{
	(void)value;
	struct emitted_region *emitted = key;
	const struct vp_region *region = emitted->region;
	const uint16_t removal = PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
	if (region->life.until == VP_FOREVER && region->end == emitted->end)
		return FALSE;
	/* Without a common clock no later code gets a name, so perf may keep these functions. */
	if (!vp_boot_info(emitted->context.machine->boot)->is_timed)
		return region->life.until != VP_FOREVER;
	/* New code has shown that the region's size was guessed too large. */
	if (region->end != emitted->end) {
		put_again(emitted, removal, region->life.from);
		put_again(emitted, 0, region->life.from);
		emitted->end = region->end;
	}
	/* The removal is one tick early, so that it precedes whatever takes the region's place. */
	uint64_t last = MAX(vp_sub_sat(region->life.until, 1), region->life.from);
	if (region->life.until == VP_FOREVER || last > *(const uint64_t *)time)
		return FALSE;
	put_again(emitted, removal, last);
	return TRUE;
}

void vp_emit_kernel_changes(struct vp_machine *machine, uint64_t time)
{
	g_hash_table_foreach_remove(machine->regions, follow_region, &time);
}

int vp_emit_kernel_function(const struct vp_emit_context *c, const struct vp_location *l,
			    struct vp_error *err)
{
	const struct vp_region *region = l->region;
	bool is_mapped = vp_emitter_maps_whole(c->emitter, region);
	struct emitted_region *emitted = g_hash_table_lookup(c->machine->regions, &region->id);
	if (!emitted) {
		/* A live guest can report the end of some code after its time has passed. perf then
		 * has only the order of the records to go by. */
		if (c->emitter->setup.is_live)
			vp_emit_kernel_changes(c->machine, c->origin.time);
		emitted =
			g_malloc0(sizeof(*emitted) + vp_region_symbol_count(region) * sizeof(bool));
		emitted->id = region->id;
		emitted->region = region;
		emitted->context = *c;
		emitted->end = region->end;
		g_hash_table_add(c->machine->regions, emitted);
		/* perf drops part of a module's kallsyms if the module is hit before the kernel. */
		struct vp_buildid id;
		if (is_mapped && region->kind == VP_REGION_MODULE)
			return vp_buildid_cache_add_region(
				c->emitter->cache, vp_boot_kernel(l->boot), region, &id, err);
	}
	size_t index = l->symbol ? (size_t)(l->symbol - vp_symtab_at(l->symtab, 0)) : 0;
	if (!is_mapped && !emitted->functions[index]) {
		emitted->functions[index] = true;
		put_ksymbol(c, region, index, 0, region->life.from);
	}
	return 0;
}

enum vp_text_gap vp_emitter_text_gap(const struct vp_emitter *e, const struct vp_location *l,
				     uint64_t ip)
{
	if (!l->region || !l->function)
		return 0;
	if (!e->layout->map_kernel)
		return VP_TEXT_GAP_LAYOUT;
	if (!vp_emitter_maps_whole(e, l->region))
		return VP_TEXT_GAP_TRANSIENT;
	if (vp_kernel_text_covers(l->region->text,
				  (struct vp_span){ l->symbol->start + l->region->bias, ip + 1 }))
		return 0;
	/* Text is fetched after STOP, when the agent has unloaded the clock's modules. */
	return g_strv_contains((const char *[]){ VP_PTP_MODULES, NULL }, l->region->name)
		       ? VP_TEXT_GAP_TRANSIENT
		       : VP_TEXT_GAP_NOT_SENT;
}
