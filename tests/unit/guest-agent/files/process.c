#include "guest-agent/files/process.h"

#include "tests/unit/unit.h"

#define ADDRESSES 300

static void a_map_replaces_what_lay_at_its_addresses(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	struct vp_held_file files[7] = { 0 }, *expected[ADDRESSES + 20] = { 0 };
	struct vp_tracee p = { 0 };
	for (size_t round = 0; round < 2000; round++) {
		struct vp_tracee_map map = { .start = g_rand_int(random) % ADDRESSES,
					     .file = &files[round % VP_COUNT(files)] };
		map.end = map.start + 1 + g_rand_int(random) % (round % 8 ? 3 : 20);
		vp_tracee_add_map(&p, &map);
		for (uint64_t at = map.start; at < map.end; at++)
			expected[at] = map.file;
		for (uint64_t at = 0; at < VP_COUNT(expected); at++) {
			size_t i = vp_tracee_find_map(&p, at);
			bool is_mapped =
				i < vp_tracee_map_count(&p) && vp_tracee_map_at(&p, i)->start <= at;
			assert_ptr_equal(is_mapped ? vp_tracee_map_at(&p, i)->file : NULL,
					 expected[at]);
		}
	}
	vp_tracee_clear(&p);
	for (size_t i = 0; i < VP_COUNT(files); i++)
		assert_int_equal(files[i].references, 0);
}

/* That is the order in which mmap() hands out addresses. */
static void maps_that_come_from_the_top_down_hardly_move_the_others(void **state)
{
	struct vp_tracee p = { 0 };
	const struct vp_tracee_map *highest = NULL;
	unsigned moves = 0;
	for (uint64_t start = 100000; start; start--) {
		vp_tracee_add_map(&p, &(struct vp_tracee_map){ .start = start, .end = start + 1 });
		moves += highest != vp_tracee_map_at(&p, vp_tracee_map_count(&p) - 1);
		highest = vp_tracee_map_at(&p, vp_tracee_map_count(&p) - 1);
	}
	assert_int_equal(vp_tracee_map_count(&p), 100000);
	assert_true(moves < 100);
	vp_tracee_clear(&p);
}

RUN_TESTS(cmocka_unit_test(a_map_replaces_what_lay_at_its_addresses),
	  cmocka_unit_test(maps_that_come_from_the_top_down_hardly_move_the_others))
