#include "host/guest/region.h"

#include "host/guest/budget.h"

#define MODULE_NAME_MAX 64
#define NAME_BYTES G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-"

struct vp_region *vp_region_new(enum vp_region_kind kind, const char *name, uint64_t start,
				uint64_t end)
{
	struct vp_region *region = g_new(struct vp_region, 1);
	*region = (struct vp_region){ .kind = kind,
				      .start = start,
				      .end = end,
				      .life = VP_ALWAYS,
				      .trusted_until = VP_FOREVER,
				      .symbols = vp_symtab_new() };
	/* Without dots, no module can pass for "[kernel.kallsyms]" with perf. */
	region->name = kind == VP_REGION_MODULE
			       ? g_strcanon(g_strndup(name, MODULE_NAME_MAX), NAME_BYTES, '_')
			       : vp_printable(name, VP_MAX_KERNEL_NAME);
	if (kind == VP_REGION_GENERATED)
		vp_symtab_add(region->symbols, start, end - start, region->name,
			      strlen(region->name));
	vp_symtab_finish(region->symbols);
	return region;
}

void vp_region_free(struct vp_region *region)
{
	if (!region)
		return;
	vp_symtab_free(region->symbols);
	g_free(region->name);
	g_free(region);
}

bool vp_region_is_same(const struct vp_region *a, const struct vp_region *b)
{
	return a->kind == b->kind && a->instance == b->instance && !strcmp(a->name, b->name);
}

void vp_region_resize(struct vp_region *region, uint64_t end)
{
	region->end = end;
	size_t count =
		vp_upper_bound(region->symbols->symbols.data, vp_symtab_count(region->symbols),
			       sizeof(struct vp_symbol), end - 1);
	region->symbols->symbols.len = count * sizeof(struct vp_symbol);
	if (count) {
		struct vp_symbol *last = vp_symtab_at(region->symbols, count - 1);
		last->size = (uint32_t)MIN(end - last->start, UINT32_MAX);
	}
	vp_symtab_finish(region->symbols);
}

struct vp_snapshot *vp_snapshot_new(void)
{
	struct vp_snapshot *snapshot = g_new0(struct vp_snapshot, 1);
	snapshot->others = g_ptr_array_new_with_free_func((GDestroyNotify)vp_region_free);
	return snapshot;
}

void vp_snapshot_free(struct vp_snapshot *snapshot)
{
	if (!snapshot)
		return;
	vp_region_free(snapshot->core);
	g_ptr_array_unref(snapshot->others);
	g_free(snapshot->last_module);
	g_free(snapshot);
}
