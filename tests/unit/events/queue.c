#include "host/events/queue.h"

#include "tests/unit/unit.h"

struct entry {
	uint64_t time, number;
};

static int by_time_and_number(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;
	return a->time != b->time ? vp_compare(a->time, b->time) : vp_compare(a->number, b->number);
}

static void add(struct vp_queue *q, struct entry entry, size_t size)
{
	memcpy(memset(vp_queue_add(q, entry.time, size), 0xff, size), &entry, sizeof(entry));
}

static void append(const void *item, void *array)
{
	g_array_append_vals(array, item, 1);
}

static void random_runs_come_as_a_stable_sort_would_give_them(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	g_autoptr(GArray) waiting = g_array_new(FALSE, FALSE, sizeof(struct entry));
	struct vp_queue *q = vp_queue_new();
	uint64_t number = 0;
	for (uint64_t round = 1; round <= 40; round++) {
		for (int cpu = g_rand_int_range(random, 0, 12); cpu--;) {
			uint64_t time = round * 1000;
			for (int count = g_rand_int_range(random, 0, 400); count--;) {
				time += (uint64_t)g_rand_int_range(random, 0, 8);
				struct entry entry = { time, number++ };
				add(q, entry,
				    number % 500 ? sizeof(entry) + number % 99 : VP_QUEUE_MAX_ITEM);
				g_array_append_val(waiting, entry);
			}
		}
		uint64_t up_to = round < 40 ? round * 1000 + 300 : VP_FOREVER;
		g_array_sort(waiting, by_time_and_number);
		vp_queue_release(q, up_to, true);
		guint given = 0;
		for (const struct entry *entry; (entry = vp_queue_next(q)); given++)
			assert_memory_equal(entry, &g_array_index(waiting, struct entry, given),
					    sizeof(*entry));
		assert_int_equal(given, vp_upper_bound(waiting->data, waiting->len,
						       sizeof(struct entry), up_to));
		g_array_remove_range(waiting, 0, given);
	}
	assert_true(number > 10000);
	vp_queue_free(q);
}

static void without_order_runs_stay_whole_and_later_items_wait(void **state)
{
	const uint64_t times[] = { 5, 6, 9, 1, 8, 2 };
	struct vp_queue *q = vp_queue_new();
	for (size_t i = 0; i < VP_COUNT(times); i++)
		add(q, (struct entry){ times[i], i }, sizeof(struct entry));
	vp_queue_release(q, 6, false);
	const uint64_t due[] = { 5, 6, 1, 2 };
	for (size_t i = 0; i < VP_COUNT(due); i++)
		assert_int_equal(((const struct entry *)vp_queue_next(q))->time, due[i]);
	assert_null(vp_queue_next(q));

	add(q, (struct entry){ 7, 6 }, sizeof(struct entry));
	g_autoptr(GArray) left = g_array_new(FALSE, FALSE, sizeof(struct entry));
	vp_queue_each(q, append, left);
	const struct entry wanted[] = { { 9, 2 }, { 8, 4 }, { 7, 6 } };
	assert_int_equal(left->len, VP_COUNT(wanted));
	assert_memory_equal(left->data, wanted, sizeof(wanted));
	vp_queue_free(q);
}

static void what_is_not_taken_comes_at_the_next_release(void **state)
{
	struct vp_queue *q = vp_queue_new();
	for (uint64_t time = 3; time; time--)
		add(q, (struct entry){ time, 0 }, sizeof(struct entry));
	for (uint64_t time = 1; time <= 2; time++) {
		vp_queue_release(q, VP_FOREVER, true);
		assert_int_equal(((const struct entry *)vp_queue_next(q))->time, time);
	}
	vp_queue_free(q);
}

RUN_TESTS(cmocka_unit_test(random_runs_come_as_a_stable_sort_would_give_them),
	  cmocka_unit_test(without_order_runs_stay_whole_and_later_items_wait),
	  cmocka_unit_test(what_is_not_taken_comes_at_the_next_release))
