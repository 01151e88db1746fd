#include "host/inject/kernel_names.h"

#include "host/base/files.h"

#include <stdio.h>

/* No host kernel has this symbol, so perf cannot take a host's kallsyms for the guest's. */
#define REFERENCE_SYMBOL "__virt_perf_%u"
#define KERNEL_NAME "[guest.kernel.kallsyms.%u]"

struct ending {
	uint64_t time;
	struct vp_occasion occasion;
	const struct vp_region *region;
	struct vp_symbol symbol;
};

GArray *vp_symbol_endings_new(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct ending));
}

/* Everything else is told function by function, which can be taken back. */
static bool has_own_map(const struct vp_occasion *o, const struct vp_region *region)
{
	return o->inj->output->layout == VP_LAYOUT_DIRECTORY &&
	       (region->kind == VP_REGION_CORE ||
		(region->kind == VP_REGION_MODULE && vp_region_is_permanent(region)));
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
		uint8_t *digits = vp_buffer_room(text, 16);
		for (unsigned place = 0; place < 16; place++)
			digits[place] =
				(uint8_t) "0123456789abcdef"[symbol->start >> (60 - 4 * place) &
							     15];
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

static int write_kallsyms(const struct vp_occasion *o, struct vp_error *err)
{
	const struct vp_kernel *k = o->machine->boot->kernel;
	VP_AUTO_BUFFER text = { 0 };
	/* First, because of two names for an address perf shows the later one. */
	g_autofree char *reference = g_strdup_printf("%016" PRIx64 " T " REFERENCE_SYMBOL "\n",
						     k->core->start, o->machine->pid);
	vp_buffer_put(&text, reference, strlen(reference));
	put_symbols(k->core, NULL, &text);
	VP_EACH(const struct vp_region, region, k->regions) {
		if (!has_own_map(o, region))
			continue;
		g_autofree char *owner = module_name(region);
		put_symbols(region, owner, &text);
	}
	g_autofree char *path = g_strdup_printf("%s/kcore_dir__%u/kallsyms",
						o->inj->output->staging, o->machine->pid);
	return vp_save_file(path, text.data, text.len, err);
}

static bool table_has(struct vp_cursor table, const struct vp_build_id_entry *wanted)
{
	struct vp_build_id_entry entry;
	for (struct vp_record record; vp_build_id_next(&table, &entry, &record);)
		if (entry.pid == wanted->pid && !strcmp(entry.name, wanted->name))
			return true;
	return false;
}

static void list_build_id(const struct vp_occasion *o, const struct vp_region *region,
			  const char *name, size_t recorded_len)
{
	const struct vp_build_id_entry entry = { PERF_RECORD_MISC_GUEST_KERNEL, o->machine->pid,
						 region->symbols->id, name };
	if (!entry.id.len)
		return;
	struct vp_buffer *table = vp_header_edit_feature(o->inj->header, VP_FEATURE_BUILD_ID);
	if (table_has(vp_cursor_over(table->data, recorded_len), &entry))
		return;
	size_t start = table->len;
	vp_build_id_put(&entry, table);
	struct vp_record record = vp_record_at(table->data + start);
	if (o->inj->output->layout == VP_LAYOUT_STREAM)
		vp_writer_put_tool_record(o->inj->writer, &record);
}

int vp_kernel_introduce(const struct vp_occasion *o, struct vp_error *err)
{
	const struct vp_kernel *k = o->machine->boot->kernel;
	size_t recorded_len = vp_header_feature(o->inj->header, VP_FEATURE_BUILD_ID).left;
	struct vp_map_record map = { .cpumode = PERF_RECORD_MISC_GUEST_KERNEL,
				     .pid = o->machine->pid };
	if (k->core) {
		g_autofree char *name = g_strdup_printf(KERNEL_NAME, map.pid);
		list_build_id(o, k->core, name, recorded_len);
	}
	if (k->core && has_own_map(o, k->core)) {
		VP_TRY(write_kallsyms(o, err));
		g_autofree char *name =
			g_strdup_printf(KERNEL_NAME REFERENCE_SYMBOL, map.pid, map.pid);
		map.start = map.offset = k->core->start;
		map.end = k->core->end;
		map.name = name;
		vp_announce_map_record(o, &map, 0);
	}
	VP_EACH(const struct vp_region, region, k->regions) {
		if (region->kind != VP_REGION_MODULE)
			continue;
		g_autofree char *name = module_name(region);
		list_build_id(o, region, name, recorded_len);
		if (!has_own_map(o, region))
			continue;
		/* With its real id, perf would take any file of that id from its cache, at any
		 * address. */
		struct vp_buildid id = vp_symbol_store_module_id(region);
		vp_announce_map_record(o,
				       &(struct vp_map_record){ map.cpumode, map.pid, region->start,
								region->end, 0, &id, name },
				       0);
	}
	return 0;
}

static void put_ksymbol(const struct vp_occasion *o, const struct vp_region *region,
			const struct vp_symbol *symbol, uint16_t flags, uint64_t from)
{
	struct vp_buffer *record = vp_announcement_begin(o->inj);
	vp_buffer_le64(record, symbol->start);
	vp_buffer_le32(record, symbol->size);
	vp_buffer_le16(record, region->kind == VP_REGION_GENERATED
				       ? PERF_RECORD_KSYMBOL_TYPE_BPF
				       : PERF_RECORD_KSYMBOL_TYPE_UNKNOWN);
	vp_buffer_le16(record, flags);
	vp_announcement_name(record, vp_symtab_name(region->symbols, symbol));
	vp_announcement_end(o, PERF_RECORD_KSYMBOL, PERF_RECORD_MISC_GUEST_KERNEL, from);
}

static bool is_news(struct vp_machine *machine, const struct vp_region *region,
		    const struct vp_symbol *symbol)
{
	bool *told = g_hash_table_lookup(machine->told_symbols, region);
	if (!told) {
		told = g_new0(bool, vp_symtab_count(region->symbols));
		g_hash_table_insert(machine->told_symbols, (void *)region, told);
	}
	told += symbol - vp_symtab_at(region->symbols, 0);
	bool was_told = *told;
	*told = true;
	return !was_told;
}

int vp_kernel_announce(const struct vp_occasion *o, const struct vp_region *region,
		       uint64_t address, bool *settled, struct vp_error *err)
{
	*settled = has_own_map(o, region) || vp_injector_is_dry(o->inj);
	if (*settled) {
		/* perf drops part of a module's kallsyms if the module is hit before the kernel. */
		if (region->kind == VP_REGION_MODULE &&
		    g_hash_table_add(o->machine->told, (void *)region))
			return vp_symbol_store_add_module(o->inj->store, region, err);
		return 0;
	}
	const struct vp_symbol *symbol = vp_symtab_find(region->symbols, address);
	*settled = symbol && vp_symtab_count(region->symbols) == 1;
	if (!symbol || !is_news(o->machine, region, symbol))
		return 0;
	put_ksymbol(o, region, symbol, 0, region->life.from);
	if (region->life.until != VP_FOREVER) {
		/* One tick early, to come before whatever takes its place. */
		struct ending ending = { region->life.until - 1, *o, region, *symbol };
		ending.occasion.origin.time = ending.time;
		g_array_append_val(o->inj->symbol_endings, ending);
	}
	return 0;
}

static void put_ending(const void *item, void *context)
{
	(void)context;
	const struct ending *e = item;
	put_ksymbol(&e->occasion, e->region, &e->symbol, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER,
		    e->time);
}

void vp_kernel_announce_endings(struct vp_injector *inj)
{
	/* Written any sooner, its time would make perf deliver too much at the next round's end. */
	if (inj->symbol_endings->len)
		vp_rounds_deliver(inj->symbol_endings, inj->rounds.newest, put_ending, NULL);
}
