#include "host/analysis/stack_times.h"

#include "tests/unit/unit.h"

#define NODES 2100
#define SLICES 200

static void too_many_counts_get_coarser_and_keep_their_sums(void **state)
{
	static struct vp_tree_node nodes[NODES];
	VP_AUTO(vp_stack_times_freep) struct vp_stack_times *times = vp_stack_times_new();
	for (unsigned slice = 0; slice < SLICES; slice++)
		for (unsigned i = 0; i < NODES; i++)
			vp_stack_times_add(times, &nodes[i], slice ^ 3, 10);
	assert_int_equal(vp_stack_times_step(times), 2);
	const GArray *counts = vp_stack_times_of(times, &nodes[7]);
	assert_int_equal(counts->len, SLICES / 2);
	for (guint i = 0; i < counts->len; i++) {
		const struct vp_slice_count expected = { 2 * i, 2, 20 };
		assert_memory_equal(&g_array_index(counts, struct vp_slice_count, i), &expected,
				    sizeof(expected));
	}
}

RUN_TESTS(cmocka_unit_test(too_many_counts_get_coarser_and_keep_their_sums))
