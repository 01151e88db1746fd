#include "host/guest/kernel.h"

#define LARGEST_TEXT (32ULL << 20)
#define X86_KASLR_STEP (2ULL << 20)
#define X86_IMAGE_START 0xffffffff80000000ULL
#define X86_UNMOVED_TEXT 0xffffffff81000000ULL
#define X86_UNMOVED_IMAGE_END 0xffffffffa0000000ULL
#define X86_IMAGE_END 0xffffffffc0000000ULL

static int by_key(const void *a, const void *b)
{
	return vp_compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

struct vp_kernel *vp_kernel_new(void)
{
	struct vp_kernel *k = g_new0(struct vp_kernel, 1);
	k->regions = g_ptr_array_new_with_free_func((GDestroyNotify)vp_region_free);
	k->present = g_tree_new(by_key);
	return k;
}

void vp_kernel_free(struct vp_kernel *k)
{
	vp_region_free(k->core);
	g_tree_unref(k->present);
	g_ptr_array_unref(k->regions);
	g_free(k);
}

static void end_region(struct vp_kernel *k, struct vp_region *region, uint64_t time)
{
	region->life.until = time;
	g_tree_remove(k->present, &region->start);
}

static struct vp_region *last_starting_before(const struct vp_kernel *k, uint64_t address)
{
	GTreeNode *after = g_tree_lower_bound(k->present, &address);
	GTreeNode *node = after ? g_tree_node_previous(after) : g_tree_node_last(k->present);
	return node ? g_tree_node_value(node) : NULL;
}

struct vp_region *vp_kernel_present_at(const struct vp_kernel *k, uint64_t address)
{
	struct vp_region *region = last_starting_before(k, vp_add_sat(address, 1));
	return region && address < region->end ? region : NULL;
}

/* Keeps the rule that regions which are present together never overlap. */
static void begin_region(struct vp_kernel *k, struct vp_region *region)
{
	if (region->end <= region->start ||
	    (k->core && region->end > k->core->start &&
	     region->start < vp_add_sat(k->core->end, VP_CORE_OVERHANG))) {
		vp_region_free(region);
		return;
	}
	for (struct vp_region *old;
	     (old = last_starting_before(k, region->end)) && old->end > region->start;) {
		if (old->kind == VP_REGION_GENERATED && old->start < region->start)
			vp_region_resize(old, region->start); /* its size was a guess */
		else
			end_region(k, old,
				   old->kind == VP_REGION_MODULE
					   ? MIN(k->confirmed, region->life.from)
					   : region->life.from);
	}
	g_tree_insert(k->present, &region->start, region);
	g_ptr_array_add(k->regions, region);
	k->symbol_count += vp_symtab_count(region->symbols);
}

static gboolean collect(void *key, void *region, void *list)
{
	(void)key;
	g_ptr_array_add(list, region);
	return FALSE;
}

static GPtrArray *present_regions(const struct vp_kernel *k)
{
	GPtrArray *list = g_ptr_array_new();
	g_tree_foreach(k->present, collect, list);
	return list;
}

void vp_kernel_apply(struct vp_kernel *k, struct vp_snapshot *snapshot, struct vp_span taken)
{
	if (!k->core && snapshot->core) {
		k->core = g_steal_pointer(&snapshot->core);
		k->end_is_doubtful = !snapshot->has_end;
		k->symbol_count += vp_symtab_count(k->core->symbols);
	}
	g_autoptr(GHashTable) still_there = g_hash_table_new(NULL, NULL);
	g_autoptr(GPtrArray) arrivals = g_ptr_array_new();
	for (guint i = 0; i < snapshot->others->len; i++) {
		struct vp_region *seen = snapshot->others->pdata[i];
		struct vp_region *known = g_tree_lookup(k->present, &seen->start);
		if (known && vp_region_is_same(known, seen))
			g_hash_table_add(still_there, known);
		else
			g_ptr_array_add(arrivals, g_steal_pointer(&snapshot->others->pdata[i]));
	}
	g_autoptr(GPtrArray) present = present_regions(k);
	VP_EACH(struct vp_region, region, present)
		if (!g_hash_table_contains(still_there, region))
			end_region(k, region, k->confirmed);
	VP_EACH(struct vp_region, region, arrivals) {
		if (k->has_snapshot &&
		    !(region->kind == VP_REGION_MODULE && region->life.from >= MAX(taken.from, 1)))
			region->life.from = MAX(region->life.from, taken.until);
		begin_region(k, region);
	}
	k->confirmed = taken.from;
	k->has_snapshot = true;
}

void vp_kernel_add_generated(struct vp_kernel *k, const char *name, uint64_t start, uint64_t len,
			     uint64_t time)
{
	struct vp_region *region =
		vp_region_new(VP_REGION_GENERATED, name, start, vp_add_sat(start, len));
	/* A snapshot may have shown it already, as if it had always been there. */
	struct vp_region *known = g_tree_lookup(k->present, &start);
	if (known && known->kind == VP_REGION_GENERATED && !known->life.from &&
	    !strcmp(known->name, region->name))
		end_region(k, known, 0);
	region->life.from = time;
	begin_region(k, region);
}

void vp_kernel_remove_generated(struct vp_kernel *k, uint64_t start, uint64_t time)
{
	struct vp_region *region = g_tree_lookup(k->present, &start);
	if (region && region->kind == VP_REGION_GENERATED)
		end_region(k, region, time);
}

void vp_kernel_forget_generated(struct vp_kernel *k, uint64_t time)
{
	g_autoptr(GPtrArray) present = present_regions(k);
	VP_EACH(struct vp_region, region, present)
		if (region->kind == VP_REGION_GENERATED)
			end_region(k, region, time);
}

bool vp_region_is_permanent(const struct vp_region *region)
{
	return !region->life.from && region->life.until == VP_FOREVER;
}

static int by_start(const void *a, const void *b)
{
	return vp_compare((*(struct vp_region *const *)a)->start,
			  (*(struct vp_region *const *)b)->start);
}

void vp_kernel_finish(struct vp_kernel *k, bool timed)
{
	g_ptr_array_sort(k->regions, by_start);
	VP_EACH(struct vp_region, region, k->regions) {
		k->longest = MAX(k->longest, region->end - region->start);
		if (!timed && !vp_region_is_permanent(region))
			region->life = (struct vp_span){ 0, 0 };
	}
}

const struct vp_region *vp_kernel_find(const struct vp_kernel *k, uint64_t address, uint64_t time)
{
	if (k->core && address >= k->core->start && address < k->core->end)
		return k->core;
	struct vp_region **regions = (struct vp_region **)k->regions->pdata;
	guint low = 0;
	for (guint high = k->regions->len; low < high;) {
		guint middle = low + (high - low) / 2;
		if (regions[middle]->start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low && address - regions[low - 1]->start < k->longest; low--)
		if (address < regions[low - 1]->end && vp_span_has(regions[low - 1]->life, time))
			return regions[low - 1];
	return NULL;
}

bool vp_kernel_is_32_bit(const struct vp_kernel *k)
{
	return k->core && k->core->start <= UINT32_MAX;
}

bool vp_is_kernel_address(const struct vp_kernel *k, uint64_t address)
{
	if (address >> 63)
		return true;
	if (!k || !vp_kernel_is_32_bit(k) || address > UINT32_MAX)
		return false;
	/* A 32-bit kernel starts at a round address, except that Arm puts modules just below. */
	const struct vp_region *lowest = k->regions->len ? k->regions->pdata[0] : k->core;
	return address >= MIN(k->core->start & 0xf0000000, lowest->start);
}

bool vp_kernel_contradicts(const struct vp_kernel *k, uint64_t address)
{
	if (!k->core || k->core->start < X86_IMAGE_START)
		return false;
	/* A kernel that is built without KASLR has its modules lower. */
	uint64_t image_end =
		k->core->start == X86_UNMOVED_TEXT ? X86_UNMOVED_IMAGE_END : X86_IMAGE_END;
	uint64_t margin = k->end_is_doubtful ? LARGEST_TEXT : 0;
	return address >= X86_IMAGE_START && address < image_end &&
	       (address < (k->core->start & -X86_KASLR_STEP) ||
		address >= vp_add_sat(k->core->end, margin)) &&
	       !vp_kernel_find(k, address, 0);
}
