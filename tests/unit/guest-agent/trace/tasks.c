#include "guest-agent/trace/tasks.h"

#include "guest-agent/base/token_bucket.h"
#include "tests/unit/guest-agent/fixture.h"

#include <sys/prctl.h>

#define KTHREADD 2
#define LATER (vp_now() + 1000 * VP_SECOND)

static bool has_time = true;
static struct vp_buffer out;

/* Stands in for the real one, so that the watchdog can be made to refuse. */
bool vp_token_bucket_allows(const struct vp_token_buckets *buckets, uid_t user, uint64_t now)
{
	return has_time;
}

static void end(struct vp_task_tracker **tasks)
{
	vp_task_tracker_free(*tasks);
	vp_buffer_clear(&out);
	has_time = true;
}

#define TASKS        \
	VP_AUTO(end) \
	struct vp_task_tracker *tasks = vp_task_tracker_new(((struct fixture *)*state)->files, &out)

static void apply(struct vp_task_tracker *tasks, uint32_t kind, uint32_t pid, uint32_t tid,
		  uint32_t parent)
{
	const struct vp_task_event event = { .kind = kind,
					     .time = vp_now(),
					     .pid = pid,
					     .tid = tid,
					     .parent_pid = parent,
					     .name = "" };
	vp_task_tracker_apply(tasks, &event, &(struct vp_file_identity){ 0 });
}

/* Returns the last event of a kind that was emitted. Its kind is 0 if there is none. */
static struct vp_task_event last(uint32_t kind)
{
	struct vp_task_event found = { 0 }, event;
	for (struct vp_cursor c = vp_buffer_cursor(&out);
	     c.left && vp_task_event_decode(&c, &event);)
		found = event.kind == kind ? event : found;
	return found;
}

static struct vp_held_file *file_at(const struct vp_task_tracker *tasks, uint32_t pid,
				    uintptr_t address)
{
	const struct vp_tracee *p = vp_task_tracker_find(tasks, pid);
	size_t index = vp_tracee_find_map(p, address);
	return index < vp_tracee_map_count(p) ? vp_tracee_map_at(p, index)->file : NULL;
}

static void a_new_kernel_thread_gets_its_own_name(void **state)
{
	TASKS;
	prctl(PR_SET_NAME, "kworker/9:1");
	apply(tasks, VP_TASK_FORK, (uint32_t)getpid(), (uint32_t)getpid(), KTHREADD);
	assert_string_equal(last(VP_TASK_COMM).name, "kworker/9:1");
	assert_true(last(VP_TASK_COMM).time > last(VP_TASK_FORK).time);
	apply(tasks, VP_TASK_FORK, GONE_PID, GONE_PID, KTHREADD);
	assert_string_equal(last(VP_TASK_COMM).name, "kthread");
	assert_int_equal(vp_task_tracker_next_to_scan(tasks, LATER), 0);
}

static void a_process_uses_its_files_until_its_last_thread_exits(void **state)
{
	TASKS;
	shell("echo one >a");
	apply(tasks, VP_TASK_EXEC, GONE_PID, GONE_PID, 0);
	struct vp_map_query map = ran("a");
	vp_task_tracker_apply(tasks, &map.map, &map.identity);
	const struct vp_held_file *file = file_at(tasks, GONE_PID, map.map.start);
	apply(tasks, VP_TASK_FORK, GONE_PID, GONE_PID + 1, GONE_PID);
	apply(tasks, VP_TASK_FORK, GONE_PID + 2, GONE_PID + 2, GONE_PID);
	apply(tasks, VP_TASK_EXIT, GONE_PID, GONE_PID, 0);
	assert_int_equal(file->references, 2);
	apply(tasks, VP_TASK_EXIT, GONE_PID, GONE_PID + 1, 0);
	assert_int_equal(file->references, 1);
	assert_int_equal(last(VP_TASK_EXIT).tid, GONE_PID + 1);
	apply(tasks, VP_TASK_EXEC, GONE_PID + 2, GONE_PID + 2, 0);
	assert_int_equal(file->references, 0);
	assert_null(vp_task_tracker_find(tasks, GONE_PID));
	assert_int_equal(vp_task_tracker_next_to_scan(tasks, LATER), 0);
}

static void a_process_that_could_not_be_looked_at_is_scanned_again_ever_later(void **state)
{
	TASKS;
	const uint32_t self = (uint32_t)getpid();
	has_time = false;
	for (uint64_t delay = VP_SECOND; delay <= 4 * VP_SECOND; delay *= 2) {
		uint64_t before = vp_now();
		vp_task_tracker_scan(tasks, self);
		assert_int_equal(vp_task_tracker_next_to_scan(tasks, before + delay - 1), 0);
		assert_int_equal(vp_task_tracker_next_to_scan(tasks, vp_now() + delay), self);
	}
	/* An exec would say that it has no code. */
	assert_int_equal(last(VP_TASK_EXEC).kind, 0);
	has_time = true;
	vp_task_tracker_scan(tasks, self);
	assert_int_equal(last(VP_TASK_EXEC).pid, self);
	assert_int_equal(file_at(tasks, self, (uintptr_t)apply)->kind, VP_FILE_ELF);
	assert_int_equal(vp_task_tracker_next_to_scan(tasks, LATER), 0);
	assert_int_equal(vp_task_tracker_take_cut(tasks), 0);
}

static void
a_failed_lookup_or_an_unknown_parent_leads_to_a_scan_unless_an_exec_follows(void **state)
{
	TASKS;
	shell("echo one >a");
	apply(tasks, VP_TASK_EXEC, GONE_PID, GONE_PID, 0);
	struct vp_map_query map = ran("a");
	has_time = false;
	vp_task_tracker_apply(tasks, &map.map, &map.identity);
	assert_int_equal(vp_task_tracker_next_to_scan(tasks, LATER), GONE_PID);
	apply(tasks, VP_TASK_FORK, GONE_PID + 1, GONE_PID + 1, GONE_PID + 9);
	apply(tasks, VP_TASK_FORK, GONE_PID + 2, GONE_PID + 2, GONE_PID + 1);
	apply(tasks, VP_TASK_EXEC, GONE_PID + 1, GONE_PID + 1, 0);
	assert_int_equal(vp_task_tracker_next_to_scan(tasks, LATER), GONE_PID + 2);
	assert_int_equal(vp_task_tracker_next_to_scan(tasks, LATER), 0);
}

static void many_maps_cost_no_name_and_a_scan_drops_those_that_are_gone(void **state)
{
	TASKS;
	const uint32_t self = (uint32_t)getpid();
	shell("echo one >a");
	vp_task_tracker_scan(tasks, self);
	struct vp_map_query map = ran("a");
	map.map.pid = self;
	for (map.map.start = 70000 * map.map.len; map.map.start; map.map.start -= map.map.len)
		vp_task_tracker_apply(tasks, &map.map, &map.identity);
	const struct vp_held_file *file = file_at(tasks, self, map.map.len);
	assert_int_equal(file->references, 70000);
	assert_int_equal(last(VP_TASK_MAP).file, file->number);
	assert_int_equal(vp_task_tracker_next_to_scan(tasks, LATER), self);
	vp_task_tracker_scan(tasks, self);
	assert_int_equal(file->references, 0);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(a_new_kernel_thread_gets_its_own_name, set_up, tear_down),
	  cmocka_unit_test_setup_teardown(a_process_uses_its_files_until_its_last_thread_exits,
					  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(
		  a_process_that_could_not_be_looked_at_is_scanned_again_ever_later, set_up,
		  tear_down),
	  cmocka_unit_test_setup_teardown(
		  a_failed_lookup_or_an_unknown_parent_leads_to_a_scan_unless_an_exec_follows,
		  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(
		  many_maps_cost_no_name_and_a_scan_drops_those_that_are_gone, set_up, tear_down))
