#include "common/perf_map.h"
#include "host/import/copied_kernel.h"
#include "host/model/kernel.h"
#include "tests/fuzz/fuzz.h"

static void check(const struct vp_symtab *t)
{
	for (size_t i = 0; i < vp_symtab_count(t); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(t, i);
		assert_harmless(vp_symtab_name(t, symbol));
		g_assert(vp_symtab_find(t, symbol->start) == symbol);
	}
}

/* The same text serves as kallsyms, as the list of modules, and as a perf map. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	VP_AUTO(memory_file_close) struct memory_file file = memory_file_of(data, size);
	const struct vp_kernel_files files = { .kallsyms = size % 8 ? file.path : NULL,
					       .modules = file.path,
					       .tree_fd = -1 };
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	struct vp_error err;
	if (vp_copied_kernel_load(&files, &(struct vp_kernel_hints){ 0 }, &snapshot, &err) == 0) {
		struct vp_kernel *kernel = vp_kernel_new();
		vp_kernel_apply(kernel, snapshot, (struct vp_span){ 0, 0 });
		g_autoptr(GPtrArray) regions = vp_kernel_regions(kernel);
		VP_EACH(const struct vp_region, region, regions)
			if (region->symbols)
				check(region->symbols);
		if (vp_kernel_core(kernel))
			check(vp_kernel_core(kernel)->symbols);
		vp_kernel_free(kernel);
	}
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *jit = vp_perf_map_parse(text);
	check(jit);
	return 0;
}
