#include "tests/unit/made_up_guest.h"

static void a_time_that_two_boots_claim_belongs_to_neither(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	struct vp_boot *second = vp_guest_add_boot(m.guest);
	vp_boot_info(m.boot)->life = (struct vp_span){ 0, 200 };
	vp_boot_info(second)->life = (struct vp_span){ 150, VP_FOREVER };
	assert_ptr_equal(vp_guest_boot_at(m.guest, 149, &VP_ALWAYS), m.boot);
	assert_null(vp_guest_boot_at(m.guest, 150, &VP_ALWAYS));
	assert_ptr_equal(vp_guest_boot_at(m.guest, 200, &VP_ALWAYS), second);
}

static void an_ended_boot_is_pruned_but_not_past_the_watermark(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	uint64_t id = vp_boot_info(m.boot)->id;
	vp_boot_info(m.boot)->life.until = 100 * VP_SECOND;
	vp_guest_add_boot(m.guest);
	vp_guest_info(m.guest)->known.until = 50 * VP_SECOND;
	assert_true(vp_model_prune_behind(m.model, 200 * VP_SECOND));
	assert_true(vp_guest_holds_boot(m.guest, id));
	vp_guest_info(m.guest)->known.until = VP_FOREVER;
	assert_false(vp_model_prune_behind(m.model, 201 * VP_SECOND));
	assert_true(vp_model_prune_behind(m.model, 210 * VP_SECOND));
	assert_false(vp_guest_holds_boot(m.guest, id));
}

static void a_guest_cannot_multiply_its_limits_by_rebooting(void **state)
{
	AUTO_MADE_UP m = made_up_guest(VP_MAX_CPUS, 0);
	for (struct vp_boot *boot; (boot = vp_guest_add_boot(m.guest));)
		vp_timeline_set_cpus(vp_boot_timeline(boot), VP_MAX_CPUS);
	assert_in_range(vp_guest_boots(m.guest)->len, 2, VP_MAX_BOOTS / 4);
	assert_true(vp_guest_has_room_for(m.guest, m.boot));
}

static void guests_get_distinct_and_harmless_names(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	assert_string_equal(vp_guest_info(vp_model_add_guest(m.model, 7, "web"))->name, "web-7");
	assert_string_equal(vp_guest_info(vp_model_add_guest(m.model, 8, "a/b\033"))->name, "a_b?");
	assert_string_equal(vp_guest_info(vp_model_add_guest(m.model, 9, NULL))->name, "vm-9");
}

static void problems_are_few_and_said_once(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	for (int i = 0; i < 200; i++)
		vp_guest_add_problem(m.guest, VP_PROBLEM_TASKS, "problem %d", i / 2);
	const GPtrArray *problems = vp_guest_task_problems(m.guest);
	assert_int_equal(problems->len, 32);
	assert_string_equal(problems->pdata[0], "problem 68");
}

RUN_TESTS(cmocka_unit_test(a_time_that_two_boots_claim_belongs_to_neither),
	  cmocka_unit_test(an_ended_boot_is_pruned_but_not_past_the_watermark),
	  cmocka_unit_test(a_guest_cannot_multiply_its_limits_by_rebooting),
	  cmocka_unit_test(guests_get_distinct_and_harmless_names),
	  cmocka_unit_test(problems_are_few_and_said_once))
