#include "guest-agent/trace/stacks.h"

#include "common/io.h"
#include "tests/unit/unit.h"

#define WANTED (5 * VP_MS)

/* Returns the period after many reviews, if each sample costs this much. */
static uint64_t settle(uint64_t period, uint64_t handler_ns, uint64_t unwinding_ns)
{
	const struct vp_sampling_cost cost = { 100, 100 * handler_ns, unwinding_ns, false };
	for (int review = 0; review < 20; review++)
		period = vp_stack_sampler_next_period(period, WANTED, &cost);
	assert_int_equal(vp_stack_sampler_next_period(period, WANTED, &cost), period);
	return period;
}

static void cheap_samples_keep_the_rate(void **state)
{
	assert_int_equal(settle(WANTED, VP_MS / 10, VP_MS / 10), WANTED);
}

static void costly_samples_are_spaced_out_until_they_take_a_twentieth(void **state)
{
	assert_int_equal(settle(WANTED, VP_MS, 0), 20 * VP_MS);
	assert_int_equal(settle(WANTED, 0, VP_MS), 20 * VP_MS);
	assert_int_equal(settle(WANTED, VP_MS, VP_MS), 40 * VP_MS);
	assert_int_equal(settle(WANTED, VP_SECOND, 0), VP_SECOND);
}

static void the_rate_comes_back_and_no_further(void **state)
{
	assert_int_equal(settle(VP_SECOND, 1000, 1000), WANTED);
}

static void samples_without_room_halve_the_rate(void **state)
{
	const struct vp_sampling_cost cost = { .samples = 100, .overloaded = true };
	assert_int_equal(vp_stack_sampler_next_period(WANTED, WANTED, &cost), 2 * WANTED);
}

static void one_slow_interrupt_changes_nothing(void **state)
{
	const struct vp_sampling_cost cost = { .samples = 1, .handler_ns = 50 * VP_MS };
	assert_int_equal(vp_stack_sampler_next_period(WANTED, WANTED, &cost), WANTED);
}

RUN_TESTS(cmocka_unit_test(cheap_samples_keep_the_rate),
	  cmocka_unit_test(costly_samples_are_spaced_out_until_they_take_a_twentieth),
	  cmocka_unit_test(the_rate_comes_back_and_no_further),
	  cmocka_unit_test(samples_without_room_halve_the_rate),
	  cmocka_unit_test(one_slow_interrupt_changes_nothing))
