#include "host/analysis/stack_times.h"

/* These bound the memory, and the size of the page. */
#define MAX_COUNTS 400000
#define MAX_NODES 200000
#define MAX_STEP 32

struct vp_stack_times {
	GHashTable *nodes; /* to their counts, in the order of the slices */
	size_t counts;
	unsigned step;
};

struct vp_stack_times *vp_stack_times_new(void)
{
	const struct vp_stack_times times = {
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref), 0, 1
	};
	return g_memdup2(&times, sizeof(times));
}

void vp_stack_times_free(struct vp_stack_times *times)
{
	if (!times)
		return;
	g_hash_table_unref(times->nodes);
	g_free(times);
}

static void double_step(struct vp_stack_times *times)
{
	times->step *= 2;
	times->counts = 0;
	GHashTableIter each;
	g_hash_table_iter_init(&each, times->nodes);
	for (GArray *array; g_hash_table_iter_next(&each, NULL, (void **)&array);) {
		struct vp_slice_count *counts = (void *)array->data;
		guint kept = 0;
		for (guint i = 0; i < array->len; i++) {
			counts[i].slice -= counts[i].slice % times->step;
			if (!kept || counts[kept - 1].slice != counts[i].slice) {
				counts[kept++] = counts[i];
				continue;
			}
			counts[kept - 1].samples += counts[i].samples;
			counts[kept - 1].period =
				vp_add_sat(counts[kept - 1].period, counts[i].period);
		}
		g_array_set_size(array, kept);
		times->counts += kept;
	}
}

static struct vp_slice_count *count_of(struct vp_stack_times *times,
				       const struct vp_tree_node *node, unsigned slice)
{
	GArray *array = g_hash_table_lookup(times->nodes, node);
	if (!array) {
		array = g_array_sized_new(FALSE, FALSE, sizeof(struct vp_slice_count), 1);
		g_hash_table_insert(times->nodes, (void *)node, array);
	}
	/* Samples come nearly in order. */
	guint after = array->len;
	while (after && g_array_index(array, struct vp_slice_count, after - 1).slice > slice)
		after--;
	if (!after || g_array_index(array, struct vp_slice_count, after - 1).slice != slice) {
		g_array_insert_vals(array, after++, &(struct vp_slice_count){ .slice = slice }, 1);
		times->counts++;
	}
	return &g_array_index(array, struct vp_slice_count, after - 1);
}

void vp_stack_times_add(struct vp_stack_times *times, const struct vp_tree_node *node,
			unsigned slice, uint64_t period)
{
	if (!times->step)
		return;
	struct vp_slice_count *count = count_of(times, node, slice - slice % times->step);
	count->samples++;
	count->period = vp_add_sat(count->period, period);
	while (times->counts > MAX_COUNTS && times->step < MAX_STEP)
		double_step(times);
	if (times->counts > MAX_COUNTS || g_hash_table_size(times->nodes) > MAX_NODES) {
		g_hash_table_remove_all(times->nodes);
		times->step = 0;
	}
}

unsigned vp_stack_times_step(const struct vp_stack_times *times)
{
	return times->step;
}

const GArray *vp_stack_times_of(const struct vp_stack_times *times, const struct vp_tree_node *node)
{
	return g_hash_table_lookup(times->nodes, node);
}
