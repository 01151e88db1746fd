#include "host/model/threads.h"

#include "tests/unit/unit.h"

VP_DEFINE_FREEP(vp_thread_table)
#define AUTO_TABLE VP_AUTO(vp_thread_table_freep) struct vp_thread_table *
#define APPLY(table, what, when, process, thread, ...)                                \
	vp_thread_table_apply(table, &(struct vp_task_event){ .kind = VP_TASK_##what, \
							      .time = when,           \
							      .pid = process,         \
							      .tid = thread,          \
							      __VA_ARGS__ })

static void a_thread_keeps_its_identity_through_renames_and_exec(void **state)
{
	AUTO_TABLE t = vp_thread_table_new();
	APPLY(t, COMM, 0, 1, 1, .name = "sh");
	APPLY(t, FORK, 10, 5, 5, .parent_tid = 1);
	const struct vp_thread *child = vp_thread_table_get(t, 5, 5, 11);
	assert_string_equal(child->name, "sh");
	assert_true(child->has_inherited_name);
	/* This is how the exec of a thread other than the leader is recorded. */
	APPLY(t, EXIT, 19, 5, 5, .name = "");
	APPLY(t, EXEC, 20, 5, 5, .name = "ls");
	assert_ptr_equal(vp_thread_table_get(t, 5, 5, 21), child);
	assert_string_equal(child->name, "ls");
	assert_false(child->has_inherited_name);
	assert_int_equal(child->life.from, 10);
	assert_int_equal(child->life.until, VP_FOREVER);
}

static void a_tid_that_is_used_again_is_another_thread(void **state)
{
	AUTO_TABLE t = vp_thread_table_new();
	APPLY(t, FORK, 10, 5, 6, .name = "");
	APPLY(t, EXIT, 20, 5, 6, .name = "");
	APPLY(t, FORK, 30, 5, 6, .name = "");
	/* The exit of the second was lost. */
	APPLY(t, FORK, 40, 6, 6, .parent_pid = 2);
	const struct vp_span lives[] = { { 10, 20 }, { 30, 40 }, { 40, VP_FOREVER } };
	for (size_t i = 0; i < VP_COUNT(lives); i++) {
		const struct vp_thread *thread = vp_thread_table_find(t, 6, lives[i].from + 1);
		assert_int_equal(thread->number, i);
		assert_memory_equal(&thread->life, &lives[i], sizeof(lives[i]));
		assert_int_equal(thread->is_kernel_thread, i == 2);
		assert_ptr_equal(vp_thread_table_get(t, thread->pid, 6, lives[i].from), thread);
	}
	/* A thread is still sampled after its exit. */
	assert_int_equal(vp_thread_table_get(t, 5, 6, 25)->number, 0);
}

static void a_thread_that_perf_also_found_in_proc_is_one_thread(void **state)
{
	AUTO_TABLE t = vp_thread_table_new();
	APPLY(t, COMM, 0, 5, 5, .name = "qemu");
	APPLY(t, COMM, 0, 5, 6, .name = "CPU 3/KVM");
	APPLY(t, FORK, 10, 5, 6, .parent_tid = 5);
	APPLY(t, FORK, 20, 5, 7, .parent_tid = 6);
	assert_int_equal(vp_thread_table_all(t)->len, 3);
	assert_int_equal(vp_thread_vcpu_index(vp_thread_table_find(t, 6, 30)), 3);
	assert_string_equal(vp_thread_table_find(t, 7, 30)->name, "CPU 3/KVM");
	assert_int_equal(vp_thread_vcpu_index(vp_thread_table_find(t, 7, 30)), VP_NO_CPU);
}

static void a_thread_without_records_displaces_none_that_has_them(void **state)
{
	AUTO_TABLE t = vp_thread_table_new();
	APPLY(t, COMM, 0, 5, 6, .name = "worker");
	const struct vp_thread *listed = vp_thread_table_get(t, 9, 6, 0);
	assert_false(listed->has_record);
	assert_ptr_equal(vp_thread_table_get(t, 9, 6, 50), listed);
	assert_int_equal(vp_thread_table_find(t, 6, 50)->pid, 5);
	assert_ptr_equal(vp_thread_table_get(t, 1, VP_NO_TID, 1),
			 vp_thread_table_get(t, 2, VP_NO_TID, 2));
}

static void pruning_frees_threads_some_time_after_their_exit(void **state)
{
	AUTO_TABLE t = vp_thread_table_new();
	APPLY(t, FORK, 1, 5, 5, .name = "");
	APPLY(t, FORK, 1, 6, 6, .name = "");
	APPLY(t, EXIT, 2, 5, 5, .name = "");
	APPLY(t, EXIT, 2, 6, 6, .name = "");
	APPLY(t, FORK, 3, 6, 6, .name = "");
	vp_thread_table_prune(t, VP_EXIT_GRACE);
	assert_int_equal(vp_thread_table_all(t)->len, 3);
	vp_thread_table_prune(t, 2 * VP_EXIT_GRACE);
	assert_int_equal(vp_thread_table_all(t)->len, 1);
	assert_null(vp_thread_table_find(t, 5, 1));
	assert_null(vp_thread_table_find(t, 6, 4)->earlier);
	assert_int_equal(vp_thread_table_get(t, 5, 5, 1)->number, 3);
}

RUN_TESTS(cmocka_unit_test(a_thread_keeps_its_identity_through_renames_and_exec),
	  cmocka_unit_test(a_tid_that_is_used_again_is_another_thread),
	  cmocka_unit_test(a_thread_that_perf_also_found_in_proc_is_one_thread),
	  cmocka_unit_test(a_thread_without_records_displaces_none_that_has_them),
	  cmocka_unit_test(pruning_frees_threads_some_time_after_their_exit))
