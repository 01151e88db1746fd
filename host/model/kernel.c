#include "host/model/kernel.h"

#include "host/model/limits.h"
#include "host/model/maps.h"
#include "host/model/symbols.h"

/* A guest must not choose how long a lookup takes. */
#define MAX_STEPS 64

struct region_index {
	struct vp_maps *maps;
	uint64_t newest;
};

struct vp_kernel {
	struct vp_region *core;
	GPtrArray *regions; /* all others, in the order in which they came */
	GTree *present;	    /* the regions that have not ended, by address */
	GTree *generated;   /* those of them that are generated code */
	/* Snapshots and events each come in the order of time, but not in order with each other. */
	struct region_index of_events, of_snapshots;
	size_t indexed;

	uint64_t confirmed; /* the last time at which the modules were seen unchanged */
	uint64_t lowest;
	size_t symbol_count, symbol_bytes;
	bool knows_past, may_be_cut, overflowed;
};

static int by_key(const void *a, const void *b)
{
	return vp_compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void start_indexes(struct vp_kernel *k)
{
	k->of_events.maps = vp_maps_new(&k->indexed);
	k->of_snapshots.maps = vp_maps_new(&k->indexed);
}

static void free_indexes(struct vp_kernel *k)
{
	vp_maps_free(k->of_events.maps);
	vp_maps_free(k->of_snapshots.maps);
}

struct vp_kernel *vp_kernel_new(void)
{
	struct vp_kernel *k = g_new0(struct vp_kernel, 1);
	k->regions = g_ptr_array_new();
	k->present = g_tree_new(by_key);
	k->generated = g_tree_new(by_key);
	k->lowest = UINT64_MAX;
	start_indexes(k);
	return k;
}

void vp_kernel_free(struct vp_kernel *k)
{
	vp_region_free(k->core);
	VP_EACH(struct vp_region, region, k->regions)
		vp_region_free(region);
	g_ptr_array_unref(k->regions);
	g_tree_unref(k->present);
	g_tree_unref(k->generated);
	free_indexes(k);
	g_free(k);
}

static struct region_index *index_for(struct vp_kernel *k, const struct vp_region *region)
{
	return region->from_snapshot ? &k->of_snapshots : &k->of_events;
}

static void add_to_index(struct vp_kernel *k, struct vp_region *region)
{
	vp_maps_add(index_for(k, region)->maps, &(struct vp_map){ .from = region->life.from,
								  .start = region->start,
								  .end = region->end,
								  .region = region });
}

static void count_symbols(struct vp_kernel *k, const struct vp_region *region)
{
	k->symbol_count += vp_region_symbol_count(region);
	k->symbol_bytes += vp_symtab_bytes(region->symbols) + strlen(region->name);
}

static void end_region(struct vp_kernel *k, struct vp_region *region, uint64_t time)
{
	region->life.until = MIN(time, VP_FOREVER - 1);
	g_tree_remove(k->present, &region->start);
	g_tree_remove(k->generated, &region->start);
}

static struct vp_region *last_starting_before(const struct vp_kernel *k, uint64_t address)
{
	GTreeNode *after = g_tree_lower_bound(k->present, &address);
	GTreeNode *node = after ? g_tree_node_previous(after) : g_tree_node_last(k->present);
	return node ? g_tree_node_value(node) : NULL;
}

/* Regions that are present together never overlap. */
static void make_way_for(struct vp_kernel *k, const struct vp_region *region)
{
	for (struct vp_region *old;
	     (old = last_starting_before(k, region->end)) && old->end > region->start;) {
		if (old->kind == VP_REGION_GENERATED && old->start < region->start)
			vp_region_resize(old, region->start); /* its size was a guess */
		else if (old->kind == VP_REGION_MODULE)
			end_region(k, old, MIN(k->confirmed, region->life.from));
		else
			end_region(k, old, region->life.from);
	}
}

static bool has_place(const struct vp_kernel *k, const struct vp_region *region)
{
	return region->end > region->start &&
	       (!k->core || region->end <= k->core->start ||
		region->start >= vp_add_sat(k->core->end, VP_CORE_OVERHANG));
}

static bool is_full(const struct vp_kernel *k)
{
	return k->regions->len >= VP_MAX_REGIONS || k->symbol_bytes >> 20 >= VP_MAX_SYMBOL_MIB;
}

static void hold(struct vp_kernel *k, struct vp_region *region)
{
	struct region_index *index = index_for(k, region);
	region->life.from = index->newest = MAX(index->newest, region->life.from);
	add_to_index(k, region);
	g_ptr_array_add(k->regions, region);
	k->lowest = MIN(k->lowest, region->start);
	count_symbols(k, region);
}

/* Takes over the region. */
static void begin_region(struct vp_kernel *k, struct vp_region *region)
{
	if (!has_place(k, region)) {
		vp_region_free(region);
		return;
	}
	make_way_for(k, region);
	if (is_full(k)) {
		k->overflowed = true;
		vp_region_free(region);
		return;
	}
	hold(k, region);
	g_tree_insert(k->present, &region->start, region);
	if (region->kind == VP_REGION_GENERATED)
		g_tree_insert(k->generated, &region->start, region);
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

void vp_kernel_distrust_past(struct vp_kernel *k)
{
	k->knows_past = true;
}

static int by_arrival(const void *a, const void *b)
{
	return vp_compare((*(struct vp_region *const *)a)->life.from,
			  (*(struct vp_region *const *)b)->life.from);
}

static void take_core(struct vp_kernel *k, struct vp_snapshot *snapshot)
{
	if (k->core || !snapshot->core)
		return;
	k->core = g_steal_pointer(&snapshot->core);
	k->may_be_cut = !snapshot->has_end;
	count_symbols(k, k->core);
}

/* These regions are not among the present ones, so no generated code ends them. A module's map can
 * be larger than its code, and a lookup prefers generated code inside it. */
void vp_kernel_add_permanent(struct vp_kernel *k, struct vp_snapshot *snapshot)
{
	take_core(k, snapshot);
	for (guint i = 0; i < snapshot->others->len; i++) {
		struct vp_region *region = snapshot->others->pdata[i];
		if (!has_place(k, region) || is_full(k) ||
		    vp_maps_find(k->of_snapshots.maps, region->start, 0).is_mapped)
			continue;
		snapshot->others->pdata[i] = NULL;
		region->from_snapshot = true;
		hold(k, region);
	}
}

void vp_kernel_apply(struct vp_kernel *k, struct vp_snapshot *snapshot, struct vp_span taken)
{
	take_core(k, snapshot);
	if (taken.until < k->confirmed)
		return; /* it is older than what is known */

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
		bool is_dated =
			region->kind == VP_REGION_MODULE && region->life.from >= MAX(taken.from, 1);
		if (k->knows_past && !is_dated)
			region->life.from = MAX(region->life.from, taken.until);
		region->from_snapshot = true;
	}
	g_ptr_array_sort(arrivals, by_arrival);
	VP_EACH(struct vp_region, region, arrivals)
		begin_region(k, region);
	k->confirmed = taken.from;
	k->knows_past = true;
}

void vp_kernel_confirm(struct vp_kernel *k, uint64_t time)
{
	k->confirmed = time;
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
	struct vp_region *region = g_tree_lookup(k->generated, &start);
	if (region)
		end_region(k, region, time);
}

void vp_kernel_forget_generated(struct vp_kernel *k, uint64_t time)
{
	for (GTreeNode *node; (node = g_tree_node_first(k->generated));)
		end_region(k, g_tree_node_value(node), time);
}

size_t vp_kernel_add_text(struct vp_kernel *k, uint64_t address, struct vp_cursor bytes,
			  struct vp_scratch *scratch)
{
	bool is_core = k->core && address >= k->core->start && address < k->core->end;
	struct vp_region *region =
		is_core ? k->core : last_starting_before(k, vp_add_sat(address, 1));
	if (!region || !region->symbols || address >= region->end || !bytes.left)
		return 0;
	bytes.left = MIN(bytes.left, region->end - address);
	if (!region->text)
		region->text = vp_kernel_text_new(scratch);
	vp_kernel_text_add(region->text, address, bytes);
	return bytes.left;
}

void vp_kernel_prune(struct vp_kernel *k, uint64_t before)
{
	size_t gone = 0;
	VP_EACH(const struct vp_region, region, k->regions)
		gone += region->life.until < before;
	if (!gone || gone < k->regions->len / 4)
		return;

	g_autoptr(GPtrArray) old = g_steal_pointer(&k->regions);
	k->regions = g_ptr_array_new();
	free_indexes(k);
	start_indexes(k);
	k->symbol_count = k->symbol_bytes = 0;
	if (k->core)
		count_symbols(k, k->core);
	VP_EACH(struct vp_region, region, old) {
		if (region->life.until < before) {
			vp_region_free(region);
			continue;
		}
		g_ptr_array_add(k->regions, region);
		add_to_index(k, region);
		count_symbols(k, region);
	}
}

const struct vp_region *vp_kernel_core(const struct vp_kernel *k)
{
	return k->core;
}

bool vp_kernel_may_be_cut(const struct vp_kernel *k)
{
	return k->may_be_cut;
}

bool vp_kernel_overflowed(const struct vp_kernel *k)
{
	return k->overflowed;
}

static int by_start(const void *a, const void *b)
{
	return vp_compare((*(struct vp_region *const *)a)->start,
			  (*(struct vp_region *const *)b)->start);
}

GPtrArray *vp_kernel_regions(const struct vp_kernel *k)
{
	GPtrArray *sorted = g_ptr_array_copy(k->regions, NULL, NULL);
	g_ptr_array_sort(sorted, by_start);
	return sorted;
}

bool vp_kernel_is_empty(const struct vp_kernel *k)
{
	return !k->core && !k->regions->len;
}

size_t vp_kernel_region_count(const struct vp_kernel *k)
{
	return k->regions->len;
}

size_t vp_kernel_symbol_count(const struct vp_kernel *k)
{
	return k->symbol_count;
}

size_t vp_kernel_symbol_bytes(const struct vp_kernel *k)
{
	return k->symbol_bytes;
}

static const struct vp_region *find_in(const struct region_index *index, uint64_t address,
				       uint64_t time)
{
	struct vp_mapping found = vp_maps_find(index->maps, address, time);
	const struct vp_region *region = found.is_mapped ? found.map.region : NULL;
	return region && address < region->end && vp_span_has(region->life, time) ? region : NULL;
}

const struct vp_region *vp_kernel_find(const struct vp_kernel *k, uint64_t address, uint64_t time)
{
	if (k->core && address >= k->core->start && address < k->core->end)
		return k->core;
	const struct vp_region *region = find_in(&k->of_events, address, time);
	return region ? region : find_in(&k->of_snapshots, address, time);
}

static bool has_other(const struct region_index *index, const struct vp_region *region,
		      uint64_t address, struct vp_span times)
{
	for (unsigned steps = 0; times.from < times.until; steps++) {
		struct vp_mapping found = vp_maps_find(index->maps, address, times.from);
		const struct vp_region *other = found.is_mapped ? found.map.region : NULL;
		if (steps == MAX_STEPS || (other && other != region && address < other->end &&
					   other->life.until > MAX(times.from, other->life.from)))
			return true;
		times.from = found.until;
	}
	return false;
}

bool vp_kernel_is_alone(const struct vp_kernel *k, const struct vp_region *region, uint64_t address,
			struct vp_span times)
{
	return !has_other(&k->of_events, region, address, times) &&
	       !has_other(&k->of_snapshots, region, address, times);
}

uint64_t vp_kernel_start(const struct vp_kernel *k)
{
	if (!k->core || k->core->start > UINT32_MAX)
		return 1ULL << 63;
	/* A 32-bit kernel starts at a round address, except that Arm puts modules just below. */
	return MIN(k->core->start & 0xf0000000, k->lowest);
}

/* The fixmap has moved between versions, but always lies above the vmalloc area, in whose middle
 * the kernel is. No other page up there is executable. */
bool vp_kernel_is_trampoline(const struct vp_kernel *kernel, uint64_t ip)
{
	const struct vp_span arm64_images = { 0xffff800000000000, 0xfffff00000000000 };
	const struct vp_region *core = vp_kernel_core(kernel);
	return core && vp_span_has(arm64_images, core->start) && ip >= 0xfffffbfff0000000;
}
