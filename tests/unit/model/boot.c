#include "tests/unit/made_up_guest.h"

static const char *comm_at(const struct made_up *m, uint32_t tid, uint64_t time)
{
	const struct vp_task *task = vp_tasks_find(vp_boot_tasks(m->boot), tid, time, &VP_ALWAYS);
	return task ? task->name : "";
}

static void queue(const struct made_up *m, enum vp_task_event_kind kind, uint64_t time,
		  uint32_t pid, const char *name)
{
	const struct vp_task_event event = {
		.kind = kind, .time = time, .pid = pid, .tid = pid, .parent_tid = 5, .name = name
	};
	vp_boot_add_event(m->boot, &event, NULL);
}

static void events_of_several_cpus_are_applied_in_the_order_of_time(void **state)
{
	AUTO_MADE_UP m = made_up_guest(2, 0);
	queue(&m, VP_TASK_FORK, 20, 6, NULL);
	queue(&m, VP_TASK_COMM, 30, 5, "renamed");
	queue(&m, VP_TASK_EXEC, 10, 5, "parent");
	vp_boot_apply_events(m.boot, 25);
	assert_string_equal(comm_at(&m, 6, 40), "parent");
	assert_string_equal(comm_at(&m, 5, 40), "parent");
	vp_boot_apply_events(m.boot, 30);
	assert_string_equal(comm_at(&m, 5, 40), "renamed");
}

static void pruning_frees_what_has_exited_unless_it_still_runs(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	for (uint32_t pid = 5; pid <= 7; pid++)
		run_program(&m, 10, pid, "program");
	vp_dsos_release(vp_boot_dsos(m.boot), vp_dsos_list(vp_boot_dsos(m.boot))->pdata[0], 15);
	vp_dsos_release(vp_boot_dsos(m.boot), vp_dsos_list(vp_boot_dsos(m.boot))->pdata[1], 15);
	queue(&m, VP_TASK_EXIT, 20, 5, NULL);
	queue(&m, VP_TASK_EXIT, 20, 6, NULL);
	add_switch(&m, 0, 15, 6);
	vp_boot_apply_events(m.boot, 60 * VP_SECOND);
	vp_model_prune(m.model, VP_SECOND);
	assert_string_equal(comm_at(&m, 5, VP_SECOND), "program");
	vp_model_prune(m.model, 30 * VP_SECOND);
	assert_string_equal(comm_at(&m, 5, 30 * VP_SECOND), "");
	assert_string_equal(comm_at(&m, 7, 30 * VP_SECOND), "program");
	assert_string_equal(locate(&m, 0, 30 * VP_SECOND, CODE).map.dso->path, "program");
	assert_int_equal(vp_dsos_list(vp_boot_dsos(m.boot))->len, 2);
}

/* Each fork after a new map copies all the maps, which reaches the limit with few events. */
static uint64_t fill_up(const struct made_up *m, uint64_t time)
{
	exec(m, time, 5, "flood");
	for (uint64_t at = 0; at < 20000; at++)
		map_dso(m, time, 5, NULL, 2 * at, 1);
	for (uint32_t pid = 100; !vp_boot_overflowed(m->boot); pid++) {
		map_dso(m, ++time, 5, NULL, 2ULL * pid + 1, 1);
		start_child(m, time, 5, pid, pid);
	}
	return time;
}

static void past_the_limit_the_past_stays_and_pruning_brings_names_back(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	run_program(&m, 10, 7, "honest");
	uint64_t full = fill_up(&m, 20);
	assert_string_equal(comm_at(&m, 7, 20), "honest");
	assert_string_equal(comm_at(&m, 7, full + 1), "");
	assert_in_range(vp_boot_bytes(m.boot) >> 20, 512, VP_MAX_OTHER_BOOTS_MIB);

	queue(&m, VP_TASK_EXEC, full + 100, 8, "dropped");
	vp_boot_apply_events(m.boot, full + 50);
	vp_model_prune(m.model, full + 50);
	queue(&m, VP_TASK_EXEC, full + 90, 8, "undone");
	run_program(&m, full + 200, 9, "later");
	assert_string_equal(comm_at(&m, 8, full + 200), "");
	assert_string_equal(comm_at(&m, 9, full + 200), "later");
}

RUN_TESTS(cmocka_unit_test(events_of_several_cpus_are_applied_in_the_order_of_time),
	  cmocka_unit_test(pruning_frees_what_has_exited_unless_it_still_runs),
	  cmocka_unit_test(past_the_limit_the_past_stays_and_pruning_brings_names_back))
