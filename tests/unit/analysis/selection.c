#include "host/analysis/selection.h"

#include "tests/unit/unit.h"

static int parse(struct vp_selection *s, const char *time, struct vp_error *err)
{
	*s = (struct vp_selection){ .profile = g_strdup("perf.data"), .time = g_strdup(time) };
	return vp_selection_parse(s, err);
}

static void both_ends_of_a_range_are_included(void **state)
{
	VP_AUTO(vp_selection_clear) struct vp_selection s;
	struct vp_error err;
	assert_int_equal(parse(&s, "9, 1.5,2.000000003 ,0.25 1.75,1.8", &err), 0);
	const uint64_t inside[] = {
		0, 1, 250000000, 1500000000, 2000000003, 9000000000, 1ULL << 62
	};
	const uint64_t outside[] = { 250000001, 1499999999, 2000000004, 8999999999 };
	for (size_t i = 0; i < VP_COUNT(inside); i++)
		assert_true(vp_selection_has_time(&s, inside[i]));
	for (size_t i = 0; i < VP_COUNT(outside); i++)
		assert_false(vp_selection_has_time(&s, outside[i]));
	assert_int_equal(vp_selection_overlap(&s, (struct vp_span){ 2000000000, 9000000010 }), 14);
}

static void a_range_may_be_typed_in_many_ways(void **state)
{
	const char *const ways[] = { "58,60",
				     "58, 60",
				     "58 ,60",
				     " 58 , 60 ",
				     "58-60",
				     "58 - 60",
				     "58..60",
				     "58 to 60",
				     "58s,60s",
				     "58 60",
				     "58.0:, 60.000000:",
				     "58,59, 59,60",
				     "58,59;59,60",
				     "58, 59 59, 60" };
	for (size_t i = 0; i < VP_COUNT(ways); i++) {
		VP_AUTO(vp_selection_clear) struct vp_selection s;
		struct vp_error err;
		if (parse(&s, ways[i], &err) < 0)
			fail_msg("%s", err.message);
		assert_int_equal(vp_selection_overlap(&s, VP_ALWAYS), 2 * VP_SECOND + 1);
		assert_true(vp_selection_has_time(&s, 58 * VP_SECOND));
	}
}

static void bad_times_are_refused(void **state)
{
	const char *const bad[] = { "",	     "x",	   "2,1",   "1,2,3",  "1.0000000001,",
				    "-1,",   "101%",	   "10%/0", "10%/11", "50%-20%",
				    "10%,3", "10, 20, 30", "1 2 3", "5, 6,7", "58,5,60,5",
				    "60 58", "%" };
	for (size_t i = 0; i < VP_COUNT(bad); i++) {
		VP_AUTO(vp_selection_clear) struct vp_selection s;
		struct vp_error err;
		assert_int_equal(parse(&s, bad[i], &err), -EINVAL);
		assert_non_null(strstr(err.message, "START,END"));
	}
}

static void a_word_chooses_the_processes_that_it_fits_best(void **state)
{
	static const char *const table[] = { "host", "twin", "twin-3",	    "twin-3",
					     "a_b",  "1",    "twin (pid 2)" };
	/* Each word, and the pids from 0 to 7 that it chooses. */
	static const char *const cases[][2] = {
		{ "host", "0" },
		{ "host (pid 1)", "1" },
		{ "twin", "23" },
		{ "twin-2", "2" },
		{ "twin-3", "4" },
		{ "twin (pid 2)", "2" },
		{ "twin (pid 2) (pid 7)", "7" },
		{ "a/b", "5" },
		{ "1", "6" },
		{ "5", "5" },
	};
	VP_AUTO(vp_vm_names_freep) struct vp_vm_names *names = vp_vm_names_new();
	for (uint32_t i = 0; i < VP_COUNT(table); i++)
		vp_vm_names_add(names, i + 1, table[i]);
	vp_vm_names_finish(names);
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		VP_AUTO(vp_selection_clear)
		struct vp_selection s = { .profile = g_strdup("p"),
					  .vms = g_strsplit(cases[i][0], ",", -1) };
		struct vp_error err;
		assert_int_equal(vp_selection_choose_vms(&s, names, &err), 0);
		for (uint32_t pid = 0; pid <= VP_COUNT(table); pid++)
			assert_int_equal(vp_selection_has_pid(&s, pid),
					 !!strchr(cases[i][1], (int)('0' + pid)));
	}
}

RUN_TESTS(cmocka_unit_test(both_ends_of_a_range_are_included),
	  cmocka_unit_test(a_range_may_be_typed_in_many_ways),
	  cmocka_unit_test(bad_times_are_refused),
	  cmocka_unit_test(a_word_chooses_the_processes_that_it_fits_best))
