#include "host/perfdata/time_conv.h"
#include "host/resolve/stats.h"
#include "tests/unit/made_up_guest.h"

#define BPF 0xffffffffc0100000

static const char *file_at(const struct made_up *m, uint64_t time, uint64_t address)
{
	struct vp_location l = locate(m, 0, time, address);
	return l.is_mapped ? l.map.dso->path : "";
}

static void a_child_keeps_the_maps_that_its_parent_had_at_the_fork(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	run_program(&m, 10, 5, "server");
	start_child(&m, 20, 5, 6, 6);
	map_file(&m, 30, 5, "later", CODE, 0x1000);
	run_program(&m, 40, 5, "other");
	add_switch(&m, 0, 25, 6);
	assert_string_equal(file_at(&m, 50, CODE), "server");
}

static void a_thread_that_calls_exec_runs_the_new_program(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	run_program(&m, 10, 5, "old");
	start_child(&m, 20, 5, 5, 6);
	run_program(&m, 40, 5, "new");
	add_switch(&m, 0, 25, 6);
	assert_string_equal(file_at(&m, 30, CODE), "old");
	assert_string_equal(file_at(&m, 50, CODE), "new");
}

static void a_map_in_the_middle_of_another_leaves_both_ends(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	run_program(&m, 10, 5, "outer");
	map_file(&m, 30, 5, "inner", CODE + 0x1000, 0x1000);
	add_switch(&m, 0, 10, 5);
	assert_string_equal(file_at(&m, 29, CODE + 0x1000), "outer");
	assert_string_equal(file_at(&m, 30, CODE + 0x1000), "inner");
	assert_int_equal(locate(&m, 0, 40, CODE).map.end, CODE + 0x1000);
	assert_int_equal(locate(&m, 0, 40, CODE + 0x2000).map.start, CODE + 0x2000);
}

static void no_guess_is_made_within_the_error_bound_of_a_switch(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 50);
	run_program(&m, 10, 5, "one");
	run_program(&m, 10, 7, "two");
	start_child(&m, 20, 7, 8, 8);
	const uint32_t order[] = { 5, 7, 8, 0 };
	for (unsigned i = 0; i < VP_COUNT(order); i++)
		add_switch(&m, 0, 1000ULL * (i + 1), order[i]);
	assert_string_equal(file_at(&m, 1949, CODE), "one");
	assert_int_equal(locate(&m, 0, 1950, CODE).outcome, VP_UNNAMED_AMBIGUOUS);
	assert_int_equal(locate(&m, 0, 2049, CODE).outcome, VP_UNNAMED_AMBIGUOUS);
	assert_string_equal(file_at(&m, 2050, CODE), "two");
	/* Two workers of one program are no different programs, and idle has no user code. */
	assert_string_equal(file_at(&m, 3001, CODE), "two");
	assert_string_equal(file_at(&m, 4001, CODE), "two");
}

static void change_bpf(const struct made_up *m, uint64_t time, const char *name)
{
	add_event(
		m,
		(struct vp_task_event){ .kind = name ? VP_TASK_KSYMBOL_ADD : VP_TASK_KSYMBOL_REMOVE,
					.time = time,
					.start = BPF,
					.len = 0x100,
					.name = name },
		NULL);
}

static void no_guess_is_made_between_two_bpf_programs_at_one_address(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 50);
	change_bpf(&m, 1000, "old");
	change_bpf(&m, 2000, NULL);
	change_bpf(&m, 2010, "new");
	assert_string_equal(locate(&m, 0, 1000, BPF).function, "old");
	assert_string_equal(locate(&m, 0, 1959, BPF).function, "old");
	assert_int_equal(locate(&m, 0, 1960, BPF).outcome, VP_UNNAMED_REPLACED);
	assert_int_equal(locate(&m, 0, 2049, BPF).outcome, VP_UNNAMED_REPLACED);
	assert_string_equal(locate(&m, 0, 2050, BPF).function, "new");
}

static void bpf_programs_keep_their_names_through_70000_loads(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	for (uint64_t load = 1; load <= 70000; load++) {
		change_bpf(&m, 1000 * load, load % 2 ? "odd" : "even");
		change_bpf(&m, 1000 * load + 500, NULL);
	}
	assert_string_equal(locate(&m, 0, 1200, BPF).function, "odd");
	assert_string_equal(locate(&m, 0, 70000200, BPF).function, "even");
}

static void the_clock_follows_drift_and_doubts_a_pause(void **state)
{
	VP_AUTO(vp_clock_freep) struct vp_clock *clock = vp_clock_new();
	vp_clock_add(clock, 1000, 5000, 2);
	vp_clock_add(clock, 2000, 6010, 2);
	vp_clock_add(clock, 3000, 57010, 2);
	assert_int_equal(vp_clock_map(clock, 1500), 5505);
	assert_int_equal(vp_clock_map(clock, 3500), 57510);
	assert_int_equal(vp_clock_error(clock, 5505, &VP_ALWAYS), 12);
	assert_true(vp_clock_error(clock, 30000, &VP_ALWAYS) >= 50000);
	assert_int_equal(vp_clock_error(clock, 57510, &VP_ALWAYS), 2);
}

static void ticks_convert_to_time_and_back(void **state)
{
	const struct vp_time_conv conv = { .shift = 31,
					   .multiplier = 1ULL << 30,
					   .zero = (uint64_t)-1000 };
	assert_int_equal(vp_time_from_ticks(&conv, 8000000000000), 4000000000000 - 1000);
	assert_int_equal(vp_time_to_ticks(&conv, 4000000000000 - 1000), 8000000000000);
}

static void every_sample_is_counted_by_its_outcome_however_many_files_there_are(void **state)
{
	AUTO_MADE_UP m = made_up_guest(1, 0);
	VP_AUTO(vp_stats_freep) struct vp_stats *all = vp_stats_new();
	struct vp_guest_stats *stats = vp_stats_of(all, m.guest);
	exec(&m, 1, 10, "a");
	add_switch(&m, 0, 1, 10);
	for (uint64_t i = 0; i < 1100; i++) {
		g_autofree char *path = g_strdup_printf("/lib/%" PRIu64, i);
		map_file(&m, 1, 10, path, CODE + i * 0x1000, 0x1000);
		struct vp_location l = locate(&m, 0, 5, CODE + i * 0x1000);
		vp_stats_counters(stats, &l)[l.outcome]++;
	}
	vp_stats_counters(stats, &(struct vp_location){ .in_kernel = true })[VP_NAMED]++;
	uint64_t named;
	assert_in_range(g_hash_table_size(stats->files), 1, 1099);
	assert_int_equal(vp_stats_count(stats, false, VP_UNNAMED_NO_SYMBOLS), 1100);
	assert_int_equal(vp_stats_total(stats, false, &named), 1100);
	assert_int_equal(named, 0);
	assert_int_equal(vp_stats_total(vp_stats_of(all, m.guest), true, &named), 1);
	assert_int_equal(named, 1);
}

RUN_TESTS(cmocka_unit_test(every_sample_is_counted_by_its_outcome_however_many_files_there_are),
	  cmocka_unit_test(a_child_keeps_the_maps_that_its_parent_had_at_the_fork),
	  cmocka_unit_test(a_thread_that_calls_exec_runs_the_new_program),
	  cmocka_unit_test(a_map_in_the_middle_of_another_leaves_both_ends),
	  cmocka_unit_test(no_guess_is_made_within_the_error_bound_of_a_switch),
	  cmocka_unit_test(no_guess_is_made_between_two_bpf_programs_at_one_address),
	  cmocka_unit_test(bpf_programs_keep_their_names_through_70000_loads),
	  cmocka_unit_test(the_clock_follows_drift_and_doubts_a_pause),
	  cmocka_unit_test(ticks_convert_to_time_and_back))
