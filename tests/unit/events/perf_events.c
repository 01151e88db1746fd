#include "host/events/perf_events.h"

#include "tests/unit/unit.h"

/* Returns whether the list has a hardware event. */
static bool assert_events(struct vp_event_policy policy, const char *given, const char *expected)
{
	bool has_hardware = false;
	g_autofree char *adjusted = vp_events_for_guests(given, &policy, &has_hardware);
	assert_string_equal(adjusted, expected);
	return has_hardware;
}

static void every_form_of_event_gets_to_see_guests(void **state)
{
	static const char *const cases[][2] = {
		{ "cpu-clock", "cpu-clock:HG" },
		{ "r003c:k", "r003c:kHG" },
		{ "cpu-clock//,ibs_op//u", "cpu-clock//HG,ibs_op//uHG" },
		{ "cpu_core/cycles/,cpu_atom/cycles/u", "cpu_core/cycles/HG,cpu_atom/cycles/uHG" },
		{ "cycles/period=1000,name='a/b,c'/", "cycles/period=1000,name='a/b,c'/HG" },
		{ "{cycles,instructions:u}:S,cs", "{cycles:HG,instructions:uHG}:S,cs:HG" },
		{ "both{cycles,cs}", "both{cycles:HG,cs:HG}" },
		{ "{cycles,cpu/event=1,umask=2/}:G,cs", "{cycles,cpu/event=1,umask=2/}:G,cs:HG" },
		{ "cycles:W,cycles:De", "cycles:WHG,cycles:DeHG" },
		{ "intel_pt//u,cycles", "intel_pt//u,cycles:HG" },
		{ "mem:0x1000/8:w,cycles", "mem:0x1000/8:w,cycles:HG" },
	};
	for (size_t i = 0; i < VP_COUNT(cases); i++)
		assert_events((struct vp_event_policy){ 0 }, cases[i][0], cases[i][1]);
}

static void a_choice_of_the_users_stays(void **state)
{
	const char *events = "cycles:H,cycles/period=9/G,cycles:pp,cycles:P";
	assert_events((struct vp_event_policy){ 0 }, events, events);
}

static void what_does_not_sample_gets_no_rate(void **state)
{
	const char *events = "kvm:*,sched:sched_switch/max-stack=2,no-inherit,call-graph=fp/,"
			     "intel_pt/cyc=1/u,arm_spe_0/ts_enable=1/,mem:0x1000:rw,filter.c";
	assert_false(assert_events((struct vp_event_policy){ .rate = "freq=9" }, events, events));
}

static void a_mediated_pmu_is_left_to_the_guests(void **state)
{
	const struct vp_event_policy policy = { .mediated_pmu = true };
	assert_true(assert_events(policy, "cycles,cpu-clock", "cycles:H,cpu-clock:HG"));
	assert_false(
		assert_events(policy, "task-clock,page-faults", "task-clock:HG,page-faults:HG"));
}

RUN_TESTS(cmocka_unit_test(every_form_of_event_gets_to_see_guests),
	  cmocka_unit_test(a_choice_of_the_users_stays),
	  cmocka_unit_test(what_does_not_sample_gets_no_rate),
	  cmocka_unit_test(a_mediated_pmu_is_left_to_the_guests))
