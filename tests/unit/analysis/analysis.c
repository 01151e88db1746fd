/* The accounts of threads and VMs, and the times that samples and counters give. */
#include "host/analysis/comparison.h"
#include "host/analysis/cpu_time.h"
#include "host/analysis/culprits.h"
#include "host/analysis/hot_spots.h"
#include "host/analysis/ranking.h"
#include "host/session/interval.h"
#include "host/symbols/kallsyms.h"
#include "tests/unit/analysis/made_up_host.h"
#include "tests/unit/made_up_guest.h"

#define MS 1000ULL /* in microseconds */
#define IDLE_LOOP (IN_KERNEL + 0x1000)

/* Gives a thread one sample in each millisecond of `count`, from `first_ms` on. */
static void run_for(struct host *h, uint64_t first_ms, uint64_t count, struct host_sample sample)
{
	for (uint64_t ms = first_ms; ms < first_ms + count; ms++) {
		sample.us = ms * MS;
		put_sample(h, sample);
	}
}

#define RUN(h, first_ms, count, thread, ...) \
	run_for(h, first_ms, count, (struct host_sample){ .tid = (thread), __VA_ARGS__ })

/* Its window is the first second. */
static struct host host_of_one_second(struct host_setup setup)
{
	struct host h = made_up_host(setup);
	list_vm(&h, WEB, "web", 1);
	name_thread(&h, HOG, "hog");
	SAMPLE(&h, 0, 0, .cpu = 1, .period = 1);
	SAMPLE(&h, 1000 * MS, 0, .cpu = 1, .period = 1);
	return h;
}

struct growth {
	uint32_t pid, tid;
	enum vp_counter counter;
	uint64_t from, to;
};

static void count_in_that_second(struct host *h, const struct growth *values, size_t count)
{
	h->counters = vp_counters_new();
	for (uint64_t end = 0; end <= 1; end++) {
		VP_AUTO(vp_reading_freep)
		struct vp_reading *reading = vp_reading_new(VP_PACE_FAST, AT(end * 1000 * MS));
		for (const struct growth *g = values; g < values + count; g++)
			vp_reading_put(reading, VP_OF_TID(g->pid, g->tid), g->counter,
				       end ? g->to : g->from);
		vp_counters_add(h->counters, reading);
	}
}

#define COUNT(h, ...)                                             \
	count_in_that_second(h, (struct growth[]){ __VA_ARGS__ }, \
			     VP_COUNT(((struct growth[]){ __VA_ARGS__ })))
#define SCHEDSTAT(pid, run_ms, wait_ms)                                  \
	{ pid, (pid) + 1, VP_COUNTER_RUN, 0, (run_ms)*VP_MS },           \
		{ pid, (pid) + 1, VP_COUNTER_WAIT, 0, (wait_ms)*VP_MS }, \
	{                                                                \
		pid, (pid) + 1, VP_COUNTER_CPU, 0, 0                     \
	}

static void assert_first(GArray *owned, const char *name, uint64_t ms)
{
	g_autoptr(GArray) ranking = owned;
	assert_string_equal(g_array_index(ranking, struct vp_ranked, 0).name, name);
	assert_int_equal(g_array_index(ranking, struct vp_ranked, 0).ns, ms * VP_MS);
	assert_true(vp_ranking_total(ranking) >= ms * VP_MS);
}

static void each_thread_is_charged_to_its_vm_or_program(void **state)
{
	AUTO_HOST h = host_of_one_second((struct host_setup){ 0 });
	name_thread(&h, WEB + 5, "IO disk0");
	name_thread(&h, 500, "vhost-100");
	name_thread(&h, 600, "kworker/0:1");
	name_thread(&h, PERF, "perf");
	name_thread(&h, DB + 1, "CPU 0/KVM");
	name_thread(&h, DB + 7, "CPU 0/KVM");
	RUN(&h, 1, 40, WEB + 1, .guest_ip = IN_KERNEL);
	RUN(&h, 41, 30, WEB + 1, .guest_ip = CODE);
	RUN(&h, 71, 20, WEB + 1, .cpu = 0);
	RUN(&h, 91, 10, 500, .cpu = 0);
	RUN(&h, 101, 12, WEB + 5, .cpu = 0);
	RUN(&h, 113, 6, 600, .cpu = 0);
	RUN(&h, 119, 5, HOG + 1, .cpu = 0);
	RUN(&h, 124, 4, PERF, .cpu = 0);
	AUTO_TIMES *times = analyse(&h);
	const struct vp_vm_times *web = times->vms->pdata[0], *db = times->vms->pdata[1];
	const uint64_t expected_ms[VP_SHARES] = { 40, 30, 20, 10, 12 };
	for (unsigned share = 0; share < VP_SHARES; share++)
		assert_int_equal(web->vm->use[share].ns, expected_ms[share] * VP_MS);
	assert_int_equal(web->source, VP_TIMES_UNKNOWN);
	assert_int_equal(times->accounting->not_injected, 70);
	assert_first(vp_rank_roles(web->vm), "iothread", 12);
	assert_first(vp_rank_host_programs(times->accounting), "kworker", 6);
	assert_first(vp_rank_profiler(times->accounting), "perf", 4);
	assert_string_equal(vp_accounting_thread(times->accounting, HOG + 1)->party->name,
			    "host/hog");
	/* The second thread of that name was started by the first. */
	assert_string_equal(db->vm->name, "vm-200");
	assert_int_equal(db->vcpus->len, 1);
	assert_false(vp_accounting_thread(times->accounting, DB + 7)->is_vcpu);
}

static void counters_give_the_states_and_samples_the_culprit(void **state)
{
	AUTO_HOST h = host_of_one_second((struct host_setup){ 0 });
	RUN(&h, 1, 300, WEB + 1, .guest_ip = IN_KERNEL);
	RUN(&h, 301, 100, WEB + 1, .cpu = 0);
	RUN(&h, 401, 500, HOG, .cpu = 0);
	COUNT(&h, SCHEDSTAT(WEB, 400, 450), { WEB, 0, VP_COUNTER_EXITS, 7, 1007 });
	AUTO_TIMES *times = analyse_with(
		&h, (struct vp_analysis_setup){ .parts = VP_ANALYSE_TRACE | VP_ANALYSE_TIMELINE },
		NULL);
	const struct vp_vm_times *web = vp_times_find(times, WEB);
	assert_int_equal(h.passes, 1);
	assert_int_equal(web->source, VP_TIMES_COUNTERS);
	assert_states(web->ns, 300 * MS, 100 * MS, 450 * MS, 150 * MS);
	assert_states(((struct vp_vcpu_times *)web->vcpus->pdata[0])->slices[7], 1500, 500, 2250,
		      750);
	assert_float_equal(vp_vm_times_share(web, VP_VCPU_WAITING), 0.45, 1e-6);
	assert_int_equal(web->exits.value, 1000 - 300);
	const struct vp_blame blame = vp_blame(web);
	assert_int_equal(blame.cause, VP_WAIT_NEIGHBOUR);
	assert_string_equal(blame.most->party->name, "host/hog");
	assert_int_equal(blame.most->party->pid, HOG);
}

static void a_wait_is_blamed_on_what_explains_it(void **state)
{
	static const struct {
		uint32_t other_tid;
		uint64_t throttled_ms;
		enum vp_wait_cause cause;
	} cases[] = {
		{ PERF, 0, VP_WAIT_PROFILER },
		{ WEB + 5, 0, VP_WAIT_ITSELF },
		{ HOG, 400, VP_WAIT_QUOTA },
		{ 0, 0, VP_WAIT_UNEXPLAINED },
	};
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		AUTO_HOST h = host_of_one_second((struct host_setup){ 0 });
		name_thread(&h, PERF, "virt-perf");
		RUN(&h, 1, 400, WEB + 1, .guest_ip = IN_KERNEL);
		RUN(&h, 401, 500, cases[i].other_tid, .cpu = 0);
		COUNT(&h, SCHEDSTAT(WEB, 400, 450),
		      { WEB, 0, VP_COUNTER_THROTTLED, 0, cases[i].throttled_ms * VP_MS });
		AUTO_TIMES *times = analyse(&h);
		assert_int_equal(vp_blame(vp_times_find(times, WEB)).cause, cases[i].cause);
	}
}

static void a_vcpu_on_unsampled_cpus_has_no_sampled_time(void **state)
{
	AUTO_HOST h = host_of_one_second((struct host_setup){ .unrecorded_cpus = 2 });
	COUNT(&h, { WEB, WEB + 1, VP_COUNTER_RUN, 0, 400 * VP_MS },
	      { WEB, WEB + 1, VP_COUNTER_WAIT, 0, 400 * VP_MS },
	      { WEB, WEB + 1, VP_COUNTER_CPU, 3, 3 });
	AUTO_TIMES *times = analyse(&h);
	const struct vp_vm_times *web = vp_times_find(times, WEB);
	assert_false(vp_sampled_time_is_known(times, web));
	assert_false(vp_state_is_known(web, VP_VCPU_GUEST));
	assert_int_equal(vp_blame(web).cause, VP_WAIT_UNSEEN);
}

static void cycles_get_their_time_from_the_scheduler(void **state)
{
	AUTO_HOST h = host_of_one_second((struct host_setup){ .counts_cycles = true });
	RUN(&h, 1, 150, WEB + 1, .guest_ip = IN_KERNEL, .period = 4000);
	RUN(&h, 151, 50, WEB + 1, .period = 4000);
	RUN(&h, 201, 100, HOG, .period = 12000);
	AUTO_TIMES *uncounted = analyse(&h);
	assert_false(uncounted->accounting->has_time);

	COUNT(&h, SCHEDSTAT(WEB, 400, 0), { 0, 0, VP_COUNTER_HOST_CPUS, 2, 2 },
	      { 0, 0, VP_COUNTER_HOST_IDLE, 0, 1200 * VP_MS });
	AUTO_TIMES *times = analyse(&h);
	const struct vp_vm_account *web = vp_times_find(times, WEB)->vm;
	assert_int_equal(web->use[VP_SHARE_GUEST_KERNEL].ns, 300 * VP_MS);
	assert_float_equal(vp_ns_a_count(times->accounting, web, true), 500, 1e-3);
	/* The host was busy for 800 ms, with two million cycles. */
	assert_first(vp_rank_host_programs(times->accounting), "hog", 480);
}

static void arm64s_samples_are_divided_by_the_schedulers_ticks(void **state)
{
	AUTO_HOST h = host_of_one_second((struct host_setup){ .is_arm64 = true });
	RUN(&h, 1, 400, WEB + 1, .guest_ip = IN_KERNEL);
	AUTO_TIMES *uncounted = analyse(&h);
	assert_false(vp_share_is_known(uncounted, vp_times_find(uncounted, WEB), VP_SHARE_VCPU));

	COUNT(&h, SCHEDSTAT(WEB, 400, 0), { WEB, WEB + 1, VP_COUNTER_GUEST, 0, 100 * VP_MS });
	AUTO_TIMES *times = analyse(&h);
	const struct vp_vm_times *web = vp_times_find(times, WEB);
	assert_states(web->ns, 100 * MS, 300 * MS, 0, 600 * MS);
	assert_int_equal(web->vm->use[VP_SHARE_VCPU].ns, 300 * VP_MS);
	assert_int_equal(web->vm->hidden_host_ns, 300 * VP_MS);
}

static void halts_without_exits_are_unknown_without_the_idle_loop(void **state)
{
	AUTO_HOST h = host_of_one_second((struct host_setup){ 0 });
	RUN(&h, 0, 1000, WEB + 1, .guest_ip = IDLE_LOOP);
	COUNT(&h, SCHEDSTAT(WEB, 1000, 0), { WEB, 0, VP_COUNTER_HALTS_IN_GUEST, 1, 1 });
	AUTO_TIMES *times = analyse(&h);
	assert_false(vp_state_is_known(vp_times_find(times, WEB), VP_VCPU_GUEST));
	assert_false(vp_state_is_known(vp_times_find(times, WEB), VP_VCPU_ASLEEP));
}

static void what_setting_up_the_agent_caused_is_left_out(void **state)
{
	AUTO_HOST h = host_of_one_second((struct host_setup){ 0 });
	RUN(&h, 0, 400, WEB + 1, .guest_ip = IN_KERNEL);
	COUNT(&h, SCHEDSTAT(WEB, 400, 0), { WEB, 0, VP_COUNTER_SETUP, 0, 100 * VP_MS });
	AUTO_TIMES *times = analyse(&h);
	assert_states(vp_times_find(times, WEB)->own_ns, 300 * MS, 0, 0, 700 * MS);
}

static void a_selection_chooses_vms_by_any_spelling(void **state)
{
	static const struct {
		const char *word;
		unsigned count;
	} cases[] = {
		{ "web", 2 }, { "web (pid 200)", 1 }, { "100", 1 }, { "web-200", 1 }, { "host", 0 }
	};
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		AUTO_HOST h = host_of_one_second((struct host_setup){ 0 });
		list_vm(&h, DB, "web", 1);
		h.selection.vms = g_strsplit(cases[i].word, ",", 0);
		AUTO_TIMES *times = analyse(&h);
		assert_int_equal(times->vms->len, cases[i].count);
		assert_int_equal(times->has_host, !cases[i].count);
		assert_string_equal(vp_accounting_machine(times->accounting, DB)->label,
				    "web (pid 200)");
	}
}

static void a_selection_of_nothing_is_explained(void **state)
{
	AUTO_HOST h = host_of_one_second((struct host_setup){ 0 });
	struct vp_error err;
	h.selection.vms = g_strsplit("db", ",", 0);
	assert_null(try_analysis(&h, (struct vp_analysis_setup){ 0 }, NULL, &err));
	assert_string_equal(err.message, "in has no VM 'db'; it has: host, web");
	select_time(&h, "5,6");
	assert_null(try_analysis(&h, (struct vp_analysis_setup){ 0 }, NULL, &err));
	assert_non_null(strstr(err.message, "its samples run from 1.000000 to 2.000000"));
}

/* The guest runs its idle task until 200 ms, then the agent until 300 ms, and then "work". */
static struct made_up guest_with_an_agent(void)
{
	struct made_up m = made_up_guest(1, 1);
	g_array_append_vals(vp_guest_info(m.guest)->vcpu_tids, &(uint32_t){ WEB + 1 }, 1);
	char kallsyms[] = "ffffffff81000000 T _text\nffffffff81000100 T crypt\n"
			  "ffffffff81001000 t poll_idle.isra.0\nffffffff81002000 T _etext\n";
	g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(struct vp_kernel_part));
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	assert_int_equal(vp_kallsyms_parse(kallsyms, parts, &snapshot, &(struct vp_error){ "" }),
			 0);
	vp_kernel_add_permanent(vp_boot_kernel(m.boot), snapshot);
	run_program(&m, 10, 7, VP_AGENT_COMM);
	run_program(&m, 10, 8, "work");
	add_switch(&m, 0, 20, 0);
	add_switch(&m, 0, AT(200 * MS - 500), 7);
	add_switch(&m, 0, AT(300 * MS - 500), 8);
	return m;
}

struct live {
	struct vp_reader *reader;
	struct vp_event_stream *stream;
	struct vp_intervals *intervals;
	GPtrArray *done;
};

static void clear_live(struct live *l)
{
	g_ptr_array_unref(l->done);
	vp_intervals_free(l->intervals);
	vp_event_stream_free(l->stream);
	vp_reader_free(l->reader);
}

/* Cuts the host's records into intervals of a second. */
static struct live watch(const struct host *h, struct vp_model *model, unsigned seconds)
{
	struct vp_error err;
	struct live l = { .reader = open_host(h),
			  .done = g_ptr_array_new_with_free_func(
				  (GDestroyNotify)vp_interval_unref) };
	l.stream = vp_event_stream_new(l.reader, &(struct vp_event_stream_setup){
							 .guests.model = model, .is_live = true });
	l.intervals = vp_intervals_new(l.stream, AT(0), true);
	assert_int_equal(vp_event_stream_push(l.stream, vp_buffer_cursor(&h->records), &err), 0);
	for (uint64_t second = 1; second <= seconds; second++) {
		struct vp_interval *interval = NULL;
		vp_intervals_close(l.intervals, AT(second * 1000 * MS));
		assert_int_equal(vp_intervals_finish(l.intervals, vp_model_guests(model),
						     h->counters, 0, &interval, &err),
				 0);
		g_ptr_array_add(l.done, interval);
	}
	return l;
}

static const struct vp_times *times_of(const struct live *l, unsigned index)
{
	return ((struct vp_interval *)l->done->pdata[index])->times;
}

static void play_that_guest(struct host *h)
{
	RUN(h, 0, 200, WEB + 1, .guest_ip = IDLE_LOOP);
	RUN(h, 200, 200, WEB + 1, .guest_ip = CODE);
	RUN(h, 400, 600, WEB + 1, .guest_ip = IN_KERNEL + 0x100);
	COUNT(h, SCHEDSTAT(WEB, 1000, 0));
}

static void an_interval_knows_the_idle_loop_the_agent_and_the_hot_code(void **state)
{
	AUTO_MADE_UP m = guest_with_an_agent();
	AUTO_HOST h = made_up_host((struct host_setup){ 0 });
	play_that_guest(&h);
	lose_records(&h, 1500 * MS, 1, 9);
	RUN(&h, 1000, 30, WEB + 1, .guest_ip = CODE);
	VP_AUTO(clear_live) struct live l = watch(&h, m.model, 2);
	const struct vp_vm_times *web = vp_times_find(times_of(&l, 0), WEB);
	assert_states(web->ns, 800 * MS, 0, 0, 200 * MS);
	assert_int_equal(web->vm->agent.ns, 100 * VP_MS);
	const struct vp_hot_code *hottest = web->hot_code->pdata[0];
	assert_string_equal(hottest->function, "crypt");
	assert_string_equal(hottest->process, "work");
	assert_float_equal(hottest->share, 0.6, 1e-6);
	assert_int_equal(times_of(&l, 0)->accounting->lost_records, 0);

	web = vp_times_find(times_of(&l, 1), WEB);
	assert_int_equal(web->vm->total.samples, 30);
	assert_true(web->vm->knows_idle);
	assert_null(web->hot_code);
	assert_int_equal(times_of(&l, 1)->accounting->lost_records, 9);
}

static void an_interval_does_not_wait_for_a_guest_and_gets_names_later(void **state)
{
	AUTO_MADE_UP m = guest_with_an_agent();
	vp_guest_info(m.guest)->known.until = AT(500 * MS);
	AUTO_HOST h = made_up_host((struct host_setup){ 0 });
	play_that_guest(&h);
	VP_AUTO(clear_live) struct live l = watch(&h, m.model, 1);
	/* The agent had a fifth of the half that the guest has reported. */
	assert_int_equal(vp_times_find(times_of(&l, 0), WEB)->vm->agent.ns, 200 * VP_MS);

	vp_guest_info(m.guest)->known.until = VP_FOREVER;
	vp_model_touch(m.model);
	VP_AUTO(vp_stack_tree_freep)
	struct vp_stack_tree *tree = vp_intervals_stacks(l.intervals, l.done->pdata[0], WEB);
	g_autoptr(GArray) processes = vp_hot_spots(tree->events->pdata[0], "web", VP_HOT_PROCESSES);
	assert_string_equal(g_array_index(processes, struct vp_hot_spot, 0).frame->name, "work");
	assert_float_equal(g_array_index(processes, struct vp_hot_spot, 0).share, 0.7, 1e-6);
}

static void hot_code_is_fair_to_all_of_a_long_recording(void **state)
{
	AUTO_MADE_UP m = guest_with_an_agent();
	AUTO_HOST h = made_up_host((struct host_setup){ 0 });
	RUN(&h, 1000, 20000, WEB + 1, .guest_ip = CODE);
	RUN(&h, 21000, 30000, WEB + 1, .guest_ip = IN_KERNEL + 0x100);
	AUTO_TIMES *times = analyse_with(
		&h, (struct vp_analysis_setup){ .parts = VP_ANALYSE_HOT_CODE }, m.model);
	const GPtrArray *hot = vp_times_find(times, WEB)->hot_code;
	const struct vp_hot_code *first = hot->pdata[0], *second = hot->pdata[1];
	assert_float_equal(first->share, 0.6, 0.02);
	assert_true(first->in_kernel);
	assert_null(second->function);
	assert_string_equal(second->file, "work");
}

static void a_comparison_ranks_what_has_changed(void **state)
{
	AUTO_MADE_UP m = guest_with_an_agent();
	AUTO_HOST h = made_up_host((struct host_setup){ 0 });
	RUN(&h, 400, 100, WEB + 1, .guest_ip = IN_KERNEL + 0x100);
	RUN(&h, 1400, 400, WEB + 1, .guest_ip = IN_KERNEL + 0x100);
	RUN(&h, 1800, 50, WEB + 1, .cpu = 0);
	VP_AUTO(clear_live) struct live l = watch(&h, m.model, VP_SIDES);
	VP_AUTO(vp_comparison_freep)
	struct vp_comparison *c = vp_comparison_new(times_of(&l, 0), times_of(&l, 1), true);
	for (enum vp_side side = 0; side < VP_SIDES; side++) {
		VP_AUTO(vp_stack_tree_freep)
		struct vp_stack_tree *tree =
			vp_intervals_stacks(l.intervals, l.done->pdata[side], 0);
		vp_comparison_add(c, side, tree, tree->events->pdata[0]);
	}
	vp_comparison_finish(c);
	const struct vp_change *vm = c->changes->pdata[0], *function = NULL;
	VP_EACH(const struct vp_change, change, c->changes)
		function = !function && change->level == VP_LEVEL_FUNCTION ? change : function;
	assert_float_equal(vm->rates[VP_AFTER][VP_MEASURE_HOST], 50e6, 1);
	assert_false(vp_change_has(vm, VP_MEASURE_WAITING));
	assert_string_equal(function->names[VP_LEVEL_FUNCTION], "crypt");
	assert_float_equal(function->rates[VP_BEFORE][VP_MEASURE_GUEST], 100e6, 1);
	assert_float_equal(function->rates[VP_AFTER][VP_MEASURE_GUEST], 400e6, 1);
}

RUN_TESTS(cmocka_unit_test(each_thread_is_charged_to_its_vm_or_program),
	  cmocka_unit_test(counters_give_the_states_and_samples_the_culprit),
	  cmocka_unit_test(a_wait_is_blamed_on_what_explains_it),
	  cmocka_unit_test(a_vcpu_on_unsampled_cpus_has_no_sampled_time),
	  cmocka_unit_test(cycles_get_their_time_from_the_scheduler),
	  cmocka_unit_test(arm64s_samples_are_divided_by_the_schedulers_ticks),
	  cmocka_unit_test(halts_without_exits_are_unknown_without_the_idle_loop),
	  cmocka_unit_test(what_setting_up_the_agent_caused_is_left_out),
	  cmocka_unit_test(a_selection_chooses_vms_by_any_spelling),
	  cmocka_unit_test(a_selection_of_nothing_is_explained),
	  cmocka_unit_test(an_interval_knows_the_idle_loop_the_agent_and_the_hot_code),
	  cmocka_unit_test(an_interval_does_not_wait_for_a_guest_and_gets_names_later),
	  cmocka_unit_test(hot_code_is_fair_to_all_of_a_long_recording),
	  cmocka_unit_test(a_comparison_ranks_what_has_changed))
