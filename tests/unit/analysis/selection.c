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

static void a_vm_answers_to_its_label_name_and_pid(void **state)
{
	VP_AUTO(vp_selection_clear)
	struct vp_selection s = { .profile = g_strdup("p"),
				  .vms = g_strsplit("host,twin,7,gone", ",", -1) };
	assert_true(vp_selection_offer_vm(&s, "host", "host", 0));
	assert_false(vp_selection_offer_vm(&s, "host (pid 5)", "host", 5));
	assert_true(vp_selection_offer_vm(&s, "twin (pid 6)", "twin", 6));
	assert_true(vp_selection_offer_vm(&s, "db", "db", 7));
	struct vp_error err;
	assert_int_equal(vp_selection_check_vms(&s, &err), -ENOENT);
	assert_string_equal(err.message,
			    "p has no VM 'gone'; it has: host, host (pid 5), twin (pid 6), db");
	vp_selection_offer_vm(&s, "gone", "gone", 8);
	assert_int_equal(vp_selection_check_vms(&s, &err), 0);
}

RUN_TESTS(cmocka_unit_test(both_ends_of_a_range_are_included),
	  cmocka_unit_test(a_range_may_be_typed_in_many_ways),
	  cmocka_unit_test(bad_times_are_refused),
	  cmocka_unit_test(a_vm_answers_to_its_label_name_and_pid))
