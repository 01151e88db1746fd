#include "host/model/maps.h"

#include "tests/unit/unit.h"

#define ADDRESSES 96

static char files[5];

static bool is_last_file(const struct vp_map *map)
{
	return (char *)map->dso == &files[VP_COUNT(files) - 1];
}

/* The reference: all maps in a list, of which the newest that fits is the answer. */
static const struct vp_map *naive_find(const GArray *log, uint64_t address, uint64_t time)
{
	for (guint i = log->len; i--;) {
		const struct vp_map *map = &g_array_index(log, struct vp_map, i);
		if (map->from <= time && address >= map->start && address < map->end)
			return map;
	}
	return NULL;
}

static void assert_says(const struct vp_mapping *found, const GArray *log, uint64_t address,
			uint64_t time)
{
	const struct vp_map *truth = naive_find(log, address, time);
	assert_int_equal(found->is_mapped, truth != NULL);
	if (!truth)
		return;
	assert_ptr_equal(found->map.dso, truth->dso);
	assert_int_equal(found->map.offset - found->map.start, truth->offset - truth->start);
}

/* Caches go by the bounds of an answer, so it is checked at their corners too. */
static void compare(const struct vp_maps *maps, const GArray *log, uint64_t address, uint64_t time)
{
	struct vp_mapping found = vp_maps_find(maps, address, time);
	assert_in_range(address, found.map.start, found.map.end - 1);
	assert_true(time < found.until);
	assert_says(&found, log, address, time);
	assert_says(&found, log, found.map.start, found.until - 1);
	assert_says(&found, log, found.map.end - 1, found.until - 1);
	assert_says(&found, log, address, found.map.from);
}

static uint64_t below(GRand *random, uint64_t limit)
{
	return g_rand_int(random) % limit;
}

static void add_random(GRand *random, uint64_t time, struct vp_maps *maps, GArray *log)
{
	struct vp_map map = { .from = time,
			      .start = below(random, ADDRESSES),
			      .offset = below(random, 1000),
			      .dso = (void *)&files[below(random, VP_COUNT(files))] };
	map.end = map.start + below(random, below(random, 40) ? 4 : 30);
	vp_maps_add(maps, &map);
	g_array_append_val(log, map);
}

static void random_maps_forks_and_pruning_agree_with_a_plain_list(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	g_autoptr(GArray) log = g_array_new(FALSE, FALSE, sizeof(struct vp_map));
	size_t held = 0;
	struct vp_maps *maps = vp_maps_new(&held);
	uint64_t now = 1, oldest = 0;
	for (unsigned step = 0; step < 4000; step++) {
		add_random(random, now += below(random, 3), maps, log);
		if (!below(random, 400)) {
			oldest += below(random, now - oldest + 1);
			vp_maps_prune(maps, oldest);
		} else if (!below(random, 700)) {
			struct vp_maps *child = vp_maps_fork(maps, is_last_file);
			vp_maps_free(maps);
			maps = child;
			oldest = now;
			for (guint i = 0; i < log->len; i++)
				if (is_last_file(&g_array_index(log, struct vp_map, i)))
					g_array_index(log, struct vp_map, i).dso = NULL;
		}
		compare(maps, log, below(random, ADDRESSES + 8), now);
		compare(maps, log, below(random, ADDRESSES + 8),
			oldest + below(random, now - oldest + 1));
	}
	vp_maps_free(maps);
	assert_int_equal(held, 0);
}

static void pruning_keeps_endless_remaps_in_flat_memory(void **state)
{
	size_t held = 0, most = 0;
	struct vp_maps *maps = vp_maps_new(&held);
	for (uint64_t time = 1; time < 20000; time++) {
		vp_maps_add(maps, &(struct vp_map){ time, time % 8, time % 8 + 1, time, { NULL } });
		if (time % 100 == 0)
			vp_maps_prune(maps, time - 50);
		most = MAX(most, held);
	}
	assert_in_range(most, 100, 400);
	assert_int_equal(vp_maps_find(maps, 0, 19970).map.offset, 19968);
	vp_maps_free(maps);
}

static void count_map(const struct vp_map *map, void *count)
{
	++*(size_t *)count;
}

static size_t asked;

static bool note_question(const struct vp_map *map)
{
	asked++;
	return false;
}

/* Or a guest could make each fork, and each pruning, cost as much as all its maps. */
static void descendants_share_the_memory_and_the_work_of_their_maps(void **state)
{
	size_t held = 0, visited = 0;
	struct vp_maps *line[100] = { vp_maps_new(&held) };
	for (uint64_t at = 0; at < 1000; at++)
		vp_maps_add(line[0], &(struct vp_map){ .start = at, .end = at + 1 });
	line[1] = vp_maps_fork(line[0], note_question);
	size_t held_with_one_child = held;
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	for (size_t i = 2; i < VP_COUNT(line); i++) {
		line[i] = vp_maps_fork(line[i - 1], note_question);
		vp_maps_each(line[i], seen, count_map, &visited);
	}
	assert_int_equal(held, held_with_one_child);
	assert_int_equal(asked, 1000);
	assert_int_equal(visited, 1000);
	for (size_t i = 0; i < VP_COUNT(line); i++)
		vp_maps_free(line[i]);
}

RUN_TESTS(cmocka_unit_test(random_maps_forks_and_pruning_agree_with_a_plain_list),
	  cmocka_unit_test(pruning_keeps_endless_remaps_in_flat_memory),
	  cmocka_unit_test(descendants_share_the_memory_and_the_work_of_their_maps))
