#include "tests/unit/made_up_guest.h"

static uint32_t running(const struct vp_timeline *t, uint64_t time)
{
	VP_AUTO(vp_timeline_cursor_clear) struct vp_timeline_cursor cursor = { 0 };
	return vp_timeline_running(t, 0, time, &cursor, &VP_ALWAYS);
}

static void a_long_timeline_gives_back_every_switch(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (uint32_t i = 0; i < 100000; i++)
		add_switch(&m, 0, 10ULL * i, i % 977);
	VP_AUTO(vp_timeline_cursor_clear) struct vp_timeline_cursor cursor = { 0 };
	for (int i = 0; i < 3000; i++) {
		uint32_t time = g_rand_int(random) % 1000000;
		struct vp_span same = VP_ALWAYS;
		assert_int_equal(
			vp_timeline_running(vp_boot_timeline(m.boot), 0, time, &cursor, &same),
			time / 10 % 977);
		assert_int_equal(same.from, time - time % 10);
	}
}

static void the_scratch_file_stops_growing_under_pruning(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	struct vp_timeline *t = vp_boot_timeline(m.boot);
	for (uint32_t time = 1; time <= 200000; time++) {
		vp_timeline_add_switch(t, 0, time, time);
		if (time % 5000)
			continue;
		vp_timeline_prune(t, time - 4000, UINT64_MAX);
		assert_int_equal(running(t, time - 4000), time - 4000);
		assert_int_equal(running(t, time - 2000), time - 2000);
	}
	assert_int_equal(running(t, 100), VP_TID_UNKNOWN);
	assert_in_range(vp_model_scratch(m.model)->size, 1, 200 << 10);
}

static void switches_that_pruning_cannot_reach_are_bounded(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	struct vp_timeline *t = vp_boot_timeline(m.boot);
	for (uint32_t time = 1; time <= 100000; time++) {
		vp_timeline_add_switch(t, 0, time, time);
		if (time % 5000 == 0)
			vp_timeline_prune(t, 0, 100000);
	}
	assert_true(vp_timeline_overflowed(t));
	assert_in_range(vp_model_scratch(m.model)->size, 1, 200000);
	assert_int_equal(running(t, 10000), 10000);
	assert_int_equal(running(t, 10001), VP_TID_UNKNOWN);

	vp_timeline_prune(t, 100000, 100000);
	vp_timeline_add_switch(t, 0, 100001, 7);
	assert_int_equal(running(t, 100002), 7);
}

static void a_scratch_file_that_fails_gives_no_threads_and_an_error(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	for (uint32_t time = 1; time <= 5000; time++)
		add_switch(&m, 0, time, 5);
	assert_int_equal(ftruncate(vp_model_scratch(m.model)->fd, 0), 0);
	assert_int_equal(running(vp_boot_timeline(m.boot), 10), VP_TID_UNKNOWN);
	struct vp_error err;
	assert_true(vp_model_check(m.model, &err) < 0);
	assert_non_null(strstr(err.message, "TMPDIR"));
}

static void a_vcpu_has_the_number_that_the_guest_gave_it_at_the_time(void **state)
{
	AUTO_MADE_UP m = made_up_guest(2, 0);
	struct vp_timeline *t = vp_boot_timeline(m.boot);
	vp_timeline_number_vcpu(t, 3, 1, 100);
	vp_timeline_number_vcpu(t, 3, 1, 150);
	vp_timeline_number_vcpu(t, 3, 2, 200);
	struct vp_span same = VP_ALWAYS;
	assert_int_equal(vp_timeline_cpu_of(t, 3, 160, &same), 1);
	assert_int_equal(same.from, 100);
	assert_int_equal(same.until, 200);
	assert_int_equal(vp_timeline_cpu_of(t, 3, 99, &VP_ALWAYS), VP_NO_CPU);
	assert_int_equal(vp_timeline_cpu_of(t, 1, 160, &VP_ALWAYS), VP_NO_CPU);
	assert_int_equal(vp_timeline_vcpu_of(t, 2, 200), 3);
}

RUN_TESTS(cmocka_unit_test(a_long_timeline_gives_back_every_switch),
	  cmocka_unit_test(the_scratch_file_stops_growing_under_pruning),
	  cmocka_unit_test(switches_that_pruning_cannot_reach_are_bounded),
	  cmocka_unit_test(a_scratch_file_that_fails_gives_no_threads_and_an_error),
	  cmocka_unit_test(a_vcpu_has_the_number_that_the_guest_gave_it_at_the_time))
