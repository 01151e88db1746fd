#include "host/model/region.h"

#include "host/model/id.h"
#include "host/model/limits.h"

#define MODULE_NAME_MAX 64
#define NAME_BYTES G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-"

struct vp_region *vp_region_new(enum vp_region_kind kind, const char *name, uint64_t start,
				uint64_t end)
{
	struct vp_region *region = g_new(struct vp_region, 1);
	*region = (struct vp_region){ .id = vp_new_id(),
				      .kind = kind,
				      .start = start,
				      .end = end,
				      .text_end = VP_FOREVER,
				      .life = VP_ALWAYS,
				      .symbols = kind == VP_REGION_GENERATED ? NULL
									     : vp_symtab_new() };
	/* Without dots, no module can pass for "[kernel.kallsyms]" with perf. */
	region->name = kind == VP_REGION_MODULE
			       ? g_strcanon(g_strndup(name, MODULE_NAME_MAX), NAME_BYTES, '_')
			       : vp_printable(name, VP_MAX_KERNEL_NAME);
	return region;
}

void vp_region_free(struct vp_region *region)
{
	if (!region)
		return;
	if (region->shared)
		vp_symbols_unref(region->shared);
	else
		vp_symtab_free(region->symbols);
	vp_kernel_text_free(region->text);
	g_free(region->name);
	g_free(region);
}

void vp_region_share_symbols(struct vp_region *region, struct vp_symbol_pool *pool)
{
	if (!region->symbols || region->shared)
		return;
	/* The table's index holds distances from its first symbol, and so stays right. */
	for (size_t i = 0; i < vp_symtab_count(region->symbols); i++)
		vp_symtab_at(region->symbols, i)->start += region->bias - region->start;
	region->bias = region->start;
	region->shared = vp_symbol_pool_share_kernel_table(pool, region->symbols);
	region->symbols = region->shared->table;
}

/* The size of the last symbol is left out, since it depends on what lies behind the module. */
static bool same_symbols(const struct vp_region *a, const struct vp_region *b)
{
	const struct vp_symtab *s = a->symbols, *t = b->symbols;
	if (s == t)
		return a->bias == b->bias;
	if (vp_symtab_count(s) != vp_symtab_count(t) ||
	    (s->id.len && t->id.len && !vp_buildid_equal(&s->id, &t->id)))
		return false;
	for (size_t i = 0; i < vp_symtab_count(s); i++) {
		const struct vp_symbol *x = vp_symtab_at(s, i), *y = vp_symtab_at(t, i);
		if (x->start + a->bias != y->start + b->bias ||
		    strcmp(vp_symtab_name(s, x), vp_symtab_name(t, y)) != 0)
			return false;
	}
	return true;
}

bool vp_region_is_same(const struct vp_region *a, const struct vp_region *b)
{
	/* Not every source knows instances, and those of two sources cannot be compared. Code that
	 * was loaded again with the same symbols keeps right names in any case. */
	return a->kind == b->kind && !strcmp(a->name, b->name) &&
	       (a->instance == b->instance || !a->instance || !b->instance) &&
	       (!a->symbols || same_symbols(a, b));
}

bool vp_region_is_permanent(const struct vp_region *region)
{
	return !region->life.from && region->life.until == VP_FOREVER;
}

size_t vp_region_symbol_count(const struct vp_region *region)
{
	return region->symbols ? vp_symtab_count(region->symbols) : 1;
}

const struct vp_symbol *vp_region_find_symbol(const struct vp_region *region, uint64_t address)
{
	return vp_symtab_find(region->symbols, address - region->bias);
}

void vp_region_resize(struct vp_region *region, uint64_t end)
{
	region->end = end;
	if (!region->symbols)
		return;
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
