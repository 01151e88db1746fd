#include "guest-agent/files/jit_clock.h"
#include "tests/unit/unit.h"

static void add(struct vp_jit_clock *clock, uint64_t raw, uint64_t monotonic, uint64_t counter)
{
	vp_jit_clock_add(clock, (struct vp_clock_reading){ raw, monotonic, counter });
}

static void a_timestamp_follows_the_rate_between_its_neighbours(void **state)
{
	struct vp_jit_clock clock = { 0 };
	add(&clock, 1000, 5000, 30000);
	assert_int_equal(vp_jit_clock_convert(&clock, 5000, false), INT64_MAX);
	add(&clock, 2000, 6000, 33000);
	add(&clock, 3000, 8000, 36000);
	assert_int_equal(vp_jit_clock_convert(&clock, 5500, false), 1500);
	assert_int_equal(vp_jit_clock_convert(&clock, 7000, false), 2500);
	assert_int_equal(vp_jit_clock_convert(&clock, 34500, true), 2500);
	assert_int_equal(vp_jit_clock_convert(&clock, 24000, true), -1000);
	assert_int_equal(vp_jit_clock_convert(&clock, UINT64_MAX, false), INT64_MAX);
}

static void the_oldest_times_stay_in_reach_however_long_it_runs(void **state)
{
	struct vp_jit_clock clock = { 0 };
	for (uint64_t i = 1; i < 10UL * VP_JIT_CLOCK_READINGS; i++)
		add(&clock, 100 * i, 100 * i + (i > 5000 ? 50 : 0), i);
	assert_int_equal(vp_jit_clock_convert(&clock, 250, false), 250);
	assert_int_equal(vp_jit_clock_convert(&clock, 1000050, false), 1000000);
}

static void a_counter_that_starts_anew_voids_the_readings_before(void **state)
{
	struct vp_jit_clock clock = { 0 };
	add(&clock, 1000, 1000, 90000);
	add(&clock, 2000, 2000, 100);
	add(&clock, 3000, 3000, 1100);
	assert_int_equal(vp_jit_clock_convert(&clock, 600, true), 2500);
}

RUN_TESTS(cmocka_unit_test(a_timestamp_follows_the_rate_between_its_neighbours),
	  cmocka_unit_test(the_oldest_times_stay_in_reach_however_long_it_runs),
	  cmocka_unit_test(a_counter_that_starts_anew_voids_the_readings_before))
