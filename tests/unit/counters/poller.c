#include "host/counters/poller.h"

#include "host/base/files.h"
#include "host/counters/series.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"
#include "tests/unit/unit.h"

/* This process plays a VM, and its thread the vCPU. */
static void a_threads_cpu_time_comes_back_from_the_table(void **state)
{
	uint32_t pid = (uint32_t)getpid();
	g_autoptr(GPtrArray) vms = g_ptr_array_new_with_free_func((GDestroyNotify)vp_vm_free);
	struct vp_vm *vm = vp_vm_new("self", pid, VP_VM_BYSTANDER);
	g_ptr_array_add(vms, vm);
	g_array_append_val(vm->vcpu_tids, pid);
	/* The scheduler adds to its counter when the thread leaves the CPU. */
	g_usleep(1000);
	uint64_t began = vp_now(), before = vp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct vp_counter_reader *reader = vp_counter_reader_start(vms);
	while (vp_clock_ns(CLOCK_THREAD_CPUTIME_ID) < before + 100 * VP_MS)
		continue;
	vp_counter_reader_stop(reader);
	uint64_t took = vp_now() - began;

	g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
	VP_AUTO(vp_counters_freep) struct vp_counters *counters = NULL;
	struct vp_error err;
	assert_int_equal(vp_table_save(directory, VP_COUNTERS_TABLE,
				       vp_counter_reader_rows(reader, CLOCK_REALTIME), &err),
			 0);
	vp_counter_reader_free(reader);
	assert_int_equal(vp_counters_load(directory, &counters, &err), 0);
	vp_remove_tree(directory);
	uint64_t run = 0, later = 0, now = vp_clock_ns(CLOCK_REALTIME);
	const struct vp_span last_hour = { now - 3600 * VP_SECOND, now };
	assert_true(vp_counters_add_growth(counters, pid, pid, VP_COUNTER_RUN, last_hour, &run));
	/* Its time on a CPU includes what interrupts and a hypervisor take, which its clock leaves
	 * out. */
	uint64_t wait = 0;
	assert_true(vp_counters_add_growth(counters, pid, pid, VP_COUNTER_WAIT, last_hour, &wait));
	assert_in_range(run, 80 * VP_MS, took - wait);
	assert_true(vp_counters_add_growth(counters, pid, pid, VP_COUNTER_RUN,
					   (struct vp_span){ now, VP_FOREVER }, &later));
	assert_int_equal(later, 0);
	assert_false(vp_counters_add_growth(counters, pid, 0, VP_COUNTER_EXITS, last_hour, &later));
}

static void a_counter_that_starts_late_keeps_its_times(void **state)
{
	VP_AUTO(vp_counters_freep) struct vp_counters *counters = vp_counters_new();
	g_autoptr(GArray) values = g_array_new(FALSE, FALSE, sizeof(struct vp_counter_value));
	for (uint64_t time = 0; time <= 80; time += 10) {
		const struct vp_counter_value reading[] = { { 0, 0, VP_COUNTER_TIME, time },
							    { 5, 0, VP_COUNTER_EXITS, 2 * time } };
		g_array_append_vals(values, reading, time < 30 ? 1 : 2);
	}
	vp_counters_add(counters, values);
	assert_int_equal(vp_counters_span(counters, 5, 0, VP_COUNTER_EXITS).from, 30);
	vp_counters_thin_out(counters);
	struct vp_span span = vp_counters_span(counters, 5, 0, VP_COUNTER_EXITS);
	assert_true(span.from == 40 && span.until == 80);
	uint64_t exits = 0;
	vp_counters_add_growth(counters, 5, 0, VP_COUNTER_EXITS, (struct vp_span){ 0, 70 }, &exits);
	assert_int_equal(exits, 60);
}

static uint64_t value_of(const GArray *reading, uint32_t tid, enum vp_counter counter)
{
	for (guint i = 0; i < reading->len; i++) {
		const struct vp_counter_value *v =
			&g_array_index(reading, struct vp_counter_value, i);
		if (v->tid == tid && v->counter == counter)
			return v->value;
	}
	return UINT64_MAX;
}

static void interrupt_time_counts_only_where_the_kernel_takes_it_from_threads(void **state)
{
	g_autoptr(GArray) with = g_array_new(FALSE, FALSE, sizeof(struct vp_counter_value));
	g_autoptr(GArray) without = g_array_copy(with);
	vp_reading_add_host(with, "cpu  9 9 9 100 20 7 5 3 0 0\ncpu0 1 1 1 1 1 2 1 1 0 0\ncpu12 1 "
				  "1 1 1 1 5 4 1 0 0\nintr 7\n");
	vp_reading_add_host(without,
			    "cpu  9 9 9 100 20 0 5 3 0 0\ncpu0 1 1 1 1 1 0 5 1 0 0\nintr 7\n");
	assert_int_equal(value_of(with, 0, VP_COUNTER_HOST_CPUS), 2);
	assert_int_equal(value_of(with, 0, VP_COUNTER_HOST_IDLE), 1230 * VP_MS);
	assert_int_equal(value_of(with, 13, VP_COUNTER_HOST_IRQ), 90 * VP_MS);
	assert_int_equal(value_of(without, 1, VP_COUNTER_HOST_IRQ), UINT64_MAX);
}

static void what_a_balloon_takes_out_of_swap_is_not_swapped_in(void **state)
{
	const struct vp_memory_use before = { .in_swap = 900, .resident = 100 };
	assert_int_equal(vp_swapped_in(before, (struct vp_memory_use){ 400, 100 }), 0);
	assert_int_equal(vp_swapped_in(before, (struct vp_memory_use){ 400, 600 }), 500);
	assert_int_equal(vp_swapped_in(before, (struct vp_memory_use){ 900, 600 }), 0);
}

RUN_TESTS(cmocka_unit_test(interrupt_time_counts_only_where_the_kernel_takes_it_from_threads),
	  cmocka_unit_test(what_a_balloon_takes_out_of_swap_is_not_swapped_in),
	  cmocka_unit_test(a_threads_cpu_time_comes_back_from_the_table),
	  cmocka_unit_test(a_counter_that_starts_late_keeps_its_times))
