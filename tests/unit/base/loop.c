#include "host/base/loop.h"

#include "tests/unit/unit.h"

#include <fcntl.h>

static int count_run(void *runs, uint64_t now, struct vp_error *err)
{
	++*(int *)runs;
	return 1;
}

static int turn_at_once(void)
{
	struct vp_error err;
	return vp_loop_turn(0, &err);
}

static void a_time_runs_its_handler_once(void **state)
{
	int runs = 0;
	VP_AUTO(vp_handler_freep) struct vp_handler *h = vp_handler_new(count_run, &runs);
	assert_int_equal(turn_at_once(), 0);
	vp_handler_set_time(h, vp_now());
	assert_int_equal(turn_at_once(), 1);
	assert_int_equal(turn_at_once(), 0);
	assert_int_equal(runs, 1);
}

static void a_descriptor_runs_its_handler_while_it_is_readable(void **state)
{
	int runs = 0, ends[2];
	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	VP_AUTO(vp_closep) int read_end = ends[0];
	VP_AUTO(vp_handler_freep) struct vp_handler *h = vp_handler_new(count_run, &runs);
	vp_handler_set_fd(h, read_end);
	assert_int_equal(turn_at_once(), 0);
	close(ends[1]);
	assert_int_equal(turn_at_once() + turn_at_once(), 2);
	vp_handler_set_fd(h, -1);
	assert_int_equal(turn_at_once(), 0);
}

static void *wake(void *handler)
{
	vp_handler_wake(handler);
	return NULL;
}

static void another_thread_wakes_the_loop_unless_that_is_deferred(void **state)
{
	int runs = 0;
	struct vp_error err;
	struct vp_handler *h = vp_handler_new(count_run, &runs);
	GThread *thread = g_thread_new("waker", wake, h);
	assert_int_equal(vp_loop_run(VP_FOREVER, &err), 1);
	g_thread_join(thread);

	vp_handler_defer_wakes(h, VP_FOREVER);
	wake(h);
	wake(h);
	assert_int_equal(turn_at_once(), 0);
	vp_handler_defer_wakes(h, 0);
	assert_int_equal(turn_at_once() + turn_at_once(), 1);

	vp_handler_free(vp_handler_ref(h));
	wake(h);
	assert_int_equal(turn_at_once(), 0);
	vp_handler_unref(h);
}

static int fail_run(void *unused, uint64_t now, struct vp_error *err)
{
	return vp_error_set(err, EIO, "it broke");
}

static void a_failure_ends_the_turn_and_the_others_run_in_the_next(void **state)
{
	int runs = 0;
	struct vp_error err;
	VP_AUTO(vp_handler_freep) struct vp_handler *failing = vp_handler_new(fail_run, NULL);
	VP_AUTO(vp_handler_freep) struct vp_handler *other = vp_handler_new(count_run, &runs);
	vp_handler_wake(failing);
	vp_handler_wake(other);
	assert_int_equal(vp_loop_turn(0, &err), -EIO);
	assert_string_equal(err.message, "it broke");
	turn_at_once();
	assert_int_equal(runs, 1);
}

RUN_TESTS(cmocka_unit_test(a_time_runs_its_handler_once),
	  cmocka_unit_test(a_descriptor_runs_its_handler_while_it_is_readable),
	  cmocka_unit_test(another_thread_wakes_the_loop_unless_that_is_deferred),
	  cmocka_unit_test(a_failure_ends_the_turn_and_the_others_run_in_the_next))
