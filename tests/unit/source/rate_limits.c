#include "host/source/rate_limits.h"

#include "common/protocol.h"
#include "tests/unit/unit.h"

#define MIB (1U << 20)
#define DAY (VP_SECOND * 24 * 3600)

static void a_busy_guest_passes_for_a_week(void **state)
{
	struct vp_rate_limits *limits = vp_rate_limits_new();
	struct vp_failure failure;
	int failures = 0;
	for (uint64_t now = VP_SECOND, tick = 0; now < 7 * DAY; now += 100 * VP_MS, tick++) {
		failures += vp_rate_limits_charge(limits, VP_MSG_HEARTBEAT, 9, now, &failure) < 0;
		failures += vp_rate_limits_charge(limits, VP_MSG_SWITCHES, MIB, now, &failure) < 0;
		if (tick % 10)
			continue;
		failures += vp_rate_limits_charge(limits, VP_MSG_KALLSYMS, MIB, now, &failure) < 0;
		failures += vp_rate_limits_charge(limits, VP_MSG_KERNEL, 9000, now, &failure) < 0;
		failures += vp_rate_limits_charge(limits, VP_MSG_SYMBOLS, MIB, now, &failure) < 0;
		if (tick % 600 == 0)
			failures += vp_rate_limits_charge(limits, VP_MSG_WELCOME, 90, now,
							  &failure) < 0;
	}
	assert_int_equal(failures, 0);
	vp_rate_limits_free(limits);
}

static unsigned count_accepted(struct vp_rate_limits *limits, uint16_t type, size_t len,
			       uint64_t now, struct vp_failure *failure)
{
	unsigned count = 0;
	while (vp_rate_limits_charge(limits, type, len, now, failure) == 0)
		count++;
	return count;
}

static void a_quiet_week_saves_up_no_more_than_one_burst(void **state)
{
	struct vp_rate_limits *limits = vp_rate_limits_new();
	struct vp_failure failure;
	assert_int_equal(count_accepted(limits, VP_MSG_TASKS, MIB - 24, VP_SECOND, &failure), 64);
	assert_int_equal(count_accepted(limits, VP_MSG_TASKS, MIB - 24, 7 * DAY, &failure), 64);
	assert_int_equal(failure.recovery, VP_DROP);
	assert_non_null(strstr(failure.error.message, "64 MiB of switches"));
	assert_int_equal(count_accepted(limits, VP_MSG_WELCOME, 0, 7 * DAY, &failure), 1024);
	assert_int_equal(count_accepted(limits, VP_MSG_KERNEL, 0, 7 * DAY, &failure), 10000);
	vp_rate_limits_free(limits);
}

static void fetching_waits_before_a_guest_would_pass_the_limit(void **state)
{
	struct vp_rate_limits *limits = vp_rate_limits_new();
	struct vp_failure failure;
	uint64_t now = VP_SECOND;
	for (int file = 0; file < 100; file++) {
		while (!vp_rate_limits_allow_fetch(limits, now))
			now += VP_SECOND;
		for (int piece = 0; piece < 250; piece++)
			assert_int_equal(
				vp_rate_limits_charge(limits, VP_MSG_SYMBOLS, MIB, now, &failure),
				0);
	}
	assert_in_range(now / VP_SECOND, 1400, 1600);
	vp_rate_limits_free(limits);
}

RUN_TESTS(cmocka_unit_test(a_busy_guest_passes_for_a_week),
	  cmocka_unit_test(a_quiet_week_saves_up_no_more_than_one_burst),
	  cmocka_unit_test(fetching_waits_before_a_guest_would_pass_the_limit))
