/* The vCPUs' states, whom they wait behind, and their exits with the guest code that made them. */
#include "host/analysis/culprits.h"
#include "host/analysis/exit_sites.h"
#include "host/analysis/exit_table.h"
#include "host/analysis/exit_totals.h"
#include "host/analysis/ranking.h"
#include "host/profile/exits.h"
#include "host/report/exits.h"
#include "tests/unit/analysis/made_up_host.h"
#include "tests/unit/made_up_guest.h"

#define VCPU (WEB + 1)

static struct host traced_host(void)
{
	struct host h = made_up_host((struct host_setup){ .traces = true, .switches = true });
	list_vm(&h, WEB, "web", 1);
	name_thread(&h, HOG, "hog");
	return h;
}

static uint64_t us_behind(const struct vp_vm_times *vm, const char *name)
{
	for (guint i = 0; i < vm->culprits->len; i++) {
		const struct vp_culprit *culprit =
			&g_array_index(vm->culprits, struct vp_culprit, i);
		if (!strcmp(culprit->party->name, name))
			return culprit->ns / US;
	}
	return 0;
}

static const struct vp_exit_row *row_of(const struct vp_exits *exits, const char *reason)
{
	VP_EACH(const struct vp_exit_row, row, exits->rows)
		if (!strcmp(row->reason, reason))
			return row;
	fail_msg("no exit has the reason %s", reason);
	return NULL;
}

/* Runs from 0 to 1000. It is preempted in an exit, and later halts, polls, sleeps and is woken. */
static void play_a_vcpus_life(struct host *h)
{
	h->current[0] = VCPU;
	enter_guest(h, 0, VCPU);
	exit_guest(h, 100, VCPU, "interrupt");
	switch_to(h, 110, 0, HOG, PREEMPTED);
	switch_to(h, 310, 0, VCPU, PREEMPTED);
	enter_guest(h, 320, VCPU);
	exit_guest(h, 500, VCPU, "hlt");
	switch_to(h, 550, 0, 0, SLEEPS);
	wake(h, 850, VCPU, 0);
	switch_to(h, 880, 0, VCPU, SLEEPS);
	enter_guest(h, 900, VCPU);
	exit_guest(h, 1000, VCPU, "cpuid");
}

static void one_pass_accounts_for_every_microsecond(void **state)
{
	AUTO_HOST h = traced_host();
	play_a_vcpus_life(&h);
	AUTO_TIMES *times = analyse(&h);
	const struct vp_vm_times *web = vp_times_find(times, WEB);
	assert_int_equal(h.passes, 1);
	assert_int_equal(web->source, VP_TIMES_TRACE);
	assert_states(web->ns, 380, 90, 230, 300);
	assert_int_equal(web->halt_polling_ns.value, 50 * US);
	assert_int_equal(us_behind(web, "host/hog"), 200);
	assert_int_equal(us_behind(web, "host/idle"), 30);
	assert_int_equal(vp_blame(web).cause, VP_WAIT_NEIGHBOUR);
	g_autoptr(GArray) ahead = vp_rank_ahead_of(web);
	assert_string_equal(g_array_index(ahead, struct vp_ranked, 0).name, "host/hog");

	assert_int_equal(web->exits.value, 3);
	const struct vp_exit_cost *preempted = &row_of(times->exits, "interrupt")->timed;
	assert_int_equal(preempted->handling_ns, 20 * US);
	assert_int_equal(preempted->waiting_ns, 200 * US);
	assert_int_equal(row_of(times->exits, "hlt")->timed.asleep_ns, 300 * US);
	assert_int_equal(row_of(times->exits, "cpuid")->timed.count, 0);
	assert_ptr_equal(times->exits->rows->pdata[2], row_of(times->exits, "hlt"));
}

static void switches_outside_the_samples_do_not_count(void **state)
{
	AUTO_HOST h = traced_host();
	h.current[0] = HOG;
	switch_to(&h, 50, 0, VCPU, SLEEPS);
	enter_guest(&h, 100, VCPU);
	exit_guest(&h, 200, VCPU, "cpuid");
	switch_to(&h, 300, 0, HOG, PREEMPTED);
	switch_to(&h, 400, 0, VCPU, PREEMPTED);
	AUTO_TIMES *times = analyse(&h);
	assert_states(vp_times_find(times, WEB)->ns, 100);
	assert_int_equal(vp_times_find(times, WEB)->culprits->len, 0);
}

static void a_selection_cuts_states_waits_and_exits(void **state)
{
	AUTO_HOST h = traced_host();
	play_a_vcpus_life(&h);
	select_time(&h, "1.000050,1.000149999 1.000300,1.000399999");
	AUTO_TIMES *times = analyse(&h);
	const struct vp_vm_times *web = vp_times_find(times, WEB);
	assert_states(web->ns, 130, 20, 50);
	assert_int_equal(us_behind(web, "host/hog"), 50);
	assert_int_equal(web->exits.value, 1);
}

static void a_timelines_slices_add_up_to_the_states(void **state)
{
	AUTO_HOST h = traced_host();
	play_a_vcpus_life(&h);
	AUTO_TIMES *times = analyse_with(
		&h, (struct vp_analysis_setup){ .parts = VP_ANALYSE_TRACE | VP_ANALYSE_TIMELINE },
		NULL);
	const struct vp_vcpu_times *vcpu = vp_times_find(times, WEB)->vcpus->pdata[0];
	uint64_t sums[VP_VCPU_STATES] = { 0 };
	for (unsigned i = 0; i < VP_SLICES; i++)
		for (unsigned s = 0; s < VP_VCPU_STATES; s++)
			sums[s] += vcpu->slices[i][s];
	assert_states(sums, 380, 90, 230, 300);
	assert_states(vcpu->slices[vp_times_slice_at(times, AT(200))], 0, 0, 5);
}

/* CPU 1 has no record for several rounds after its ring was full, so the loss shows late. */
static void time_is_unknown_where_records_were_lost(void **state)
{
	AUTO_HOST h = traced_host();
	h.current[0] = VCPU;
	enter_guest(&h, 0, VCPU);
	exit_guest(&h, 100, VCPU, "interrupt");
	switch_to(&h, 110, 0, HOG, PREEMPTED);
	switch_to(&h, 200, 0, PERF, PREEMPTED);
	SAMPLE(&h, 250, 0, .cpu = 1);
	switch_to(&h, 300, 0, HOG, PREEMPTED);
	switch_to(&h, 400, 0, VCPU, PREEMPTED);
	enter_guest(&h, 410, VCPU);
	for (int round = 0; round < 3; round++)
		finish_round(&h);
	lose_records(&h, 450, 1, 40);
	exit_guest(&h, 500, VCPU, "cpuid");
	enter_guest(&h, 600, VCPU);
	AUTO_TIMES *times = analyse(&h);
	assert_int_equal(h.passes, 2);
	assert_states(vp_times_find(times, WEB)->ns, 100, 110, 90, 0, 300);
	assert_int_equal(row_of(times->exits, "interrupt")->in_gaps, 1);
	assert_int_equal(times->exits->lost_records, 40);
	assert_int_equal(times->accounting->lost_records, 40);
}

static void switches_of_some_cpus_give_no_states(void **state)
{
	AUTO_HOST h = made_up_host(
		(struct host_setup){ .traces = true, .switches = true, .unrecorded_cpus = 1 });
	play_a_vcpus_life(&h);
	AUTO_TIMES *times = analyse(&h);
	const struct vp_vm_times *web = vp_times_find(times, WEB);
	assert_true(times->has_only_some_cpus);
	assert_int_equal(web->source, VP_TIMES_UNKNOWN);
	assert_false(web->exits.is_known);
	assert_false(times->exits->has_waiting);
	assert_int_equal(row_of(times->exits, "hlt")->timed.count, 0);
}

static void switches_count_though_the_header_does_not_announce_them(void **state)
{
	AUTO_HOST h = made_up_host((struct host_setup){ 0 });
	h.current[0] = VCPU;
	for (uint64_t us = 0; us < 400; us += 100)
		SAMPLE(&h, us, VCPU, .guest_ip = us ? IN_KERNEL : 0);
	switch_to(&h, 400, 0, 0, PREEMPTED);
	switch_to(&h, 700, 0, VCPU, SLEEPS);
	AUTO_TIMES *times = analyse(&h);
	const struct vp_vm_times *web = vp_times_find(times, WEB);
	assert_int_equal(web->source, VP_TIMES_SWITCHES);
	assert_states(web->ns, 300, 100, 300);
	/* Only a quota lets the idle task preempt a thread. */
	assert_int_equal(vp_blame(web).cause, VP_WAIT_QUOTA);
}

static void a_vcpu_without_events_slept_and_a_reused_tid_starts_anew(void **state)
{
	AUTO_HOST h = traced_host();
	list_vm(&h, DB, "db", 1);
	h.current[0] = VCPU;
	enter_guest(&h, 0, VCPU);
	exit_guest(&h, 100, VCPU, "io");
	change_thread(&h, 150, PERF_RECORD_EXIT, VCPU);
	switch_to(&h, 160, 0, 0, SLEEPS);
	change_thread(&h, 500, PERF_RECORD_FORK, VCPU);
	wake(&h, 510, VCPU, 0);
	switch_to(&h, 520, 0, VCPU, SLEEPS);
	SAMPLE(&h, 1000, VCPU, .cpu = 0);
	AUTO_TIMES *times = analyse(&h);
	assert_int_equal(vp_times_find(times, WEB)->vcpus->len, 1);
	assert_states(vp_times_find(times, WEB)->ns, 100, 50, 0, 0, 850);
	assert_states(vp_times_find(times, DB)->ns, 0, 0, 0, 1000);
}

/* One CPU gives turns of random lengths to random vCPUs, so some waits outlast its log. */
static void waits_on_a_crowded_cpu_are_exact(void **state)
{
	enum {
		VMS = 300,
		TURNS = 3000
	};
	AUTO_HOST h = made_up_host((struct host_setup){ .traces = true, .switches = true });
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	g_autofree uint64_t *ran_us = g_new0(uint64_t, VMS + 1);
	for (uint32_t vm = 1; vm <= VMS; vm++) {
		SAMPLE(&h, 0, 100 * vm + 1, .guest_ip = IN_KERNEL);
		switch_to(&h, 0, 0, 100 * vm + 1, PREEMPTED);
	}
	uint64_t us = 0;
	for (int turn = 0; turn < TURNS; turn++) {
		uint32_t length = (uint32_t)g_rand_int_range(random, 1, 50),
			 vm = h.current[0] / 100;
		ran_us[vm] += length;
		us += length;
		vm = (vm - 1 + (uint32_t)g_rand_int_range(random, 1, VMS)) % VMS + 1;
		switch_to(&h, us, 0, 100 * vm + 1, PREEMPTED);
	}
	SAMPLE(&h, us, HOG, .cpu = 1);
	AUTO_TIMES *times = analyse(&h);
	assert_int_equal(times->vms->len, VMS);
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		uint64_t explained = 0;
		for (guint i = 0; i < vm->culprits->len; i++) {
			const struct vp_culprit *c =
				&g_array_index(vm->culprits, struct vp_culprit, i);
			assert_int_equal(c->ns, ran_us[c->party->vm->pid / 100] * US);
			explained += c->ns;
		}
		assert_int_equal(explained, (us - ran_us[vm->vm->pid / 100]) * US);
		assert_int_equal(vm->ns[VP_VCPU_WAITING], explained);
		assert_int_equal(vp_blame_others(vm).cause, VP_WAIT_NEIGHBOURS);
	}
}

static void exits_have_causes_and_categories(void **state)
{
	static const struct {
		const char *reason;
		uint64_t qualification;
		enum evsel then;
		uint64_t number, direction;
		const char *cause, *category;
	} cases[] = {
		{ "io", 0x3f8 << 16, KVM_USERSPACE_EXIT, 2, 0, "write port 0x3f8 (serial port)",
		  "device" },
		{ "msr", 0, KVM_MSR, 0x6e0, 1, "write MSR 0x6e0 (TSC deadline)", "timer" },
		{ "msr", 0, KVM_MSR, 0x830, 1, "write MSR 0x830 (APIC ICR)", "ipi" },
		{ "npf", 0, KVM_MMIO, 0xfed000f0, 1, "read MMIO 0xfed000f0 (HPET)", "device" },
		{ "npf", 0, KVM_MMIO, 0xfee00380, 2, "write MMIO 0xfee00380 (APIC timer)",
		  "timer" },
		{ "npf", 0, KVM_WFX, 0, 0, "RAM", "ram" },
		{ "EPT_MISCONFIG", 0, KVM_WFX, 0, 0, "MMIO", NULL },
		{ "APIC_ACCESS", 0x1300, KVM_WFX, 0, 0, "write register 0x300 (APIC ICR)", "ipi" },
		{ "WFx", 0, KVM_WFX, 1, 0, NULL, "spin" },
		{ "cpuid", 0, KVM_WFX, 0, 0, NULL, "cpuid" },
	};
	AUTO_HOST h = traced_host();
	uint64_t us = 0;
	/* The later a case, the cheaper it is, which is the order of the totals. */
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		exit_at(&h, us += 100, VCPU, cases[i].reason, IN_KERNEL, cases[i].qualification);
		TRACE(&h, us + 1, VCPU, cases[i].then, cases[i].number, cases[i].direction);
		enter_guest(&h, us + 50 - i, VCPU);
	}
	AUTO_TIMES *times = analyse(&h);
	g_autoptr(GPtrArray) totals = vp_exit_totals(times->exits, VP_BY_EVERYTHING, false);
	assert_int_equal(totals->len, VP_COUNT(cases));
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		const struct vp_exit_total *total = totals->pdata[i];
		assert_int_equal(g_strcmp0(total->cause, cases[i].cause), 0);
		assert_int_equal(g_strcmp0(total->category, cases[i].category), 0);
		assert_int_equal(total->to_vmm, cases[i].then == KVM_USERSPACE_EXIT);
	}
	assert_false(row_of(times->exits, "WFE")->is_halt);
}

static void exits_for_the_profilers_samples_are_set_apart(void **state)
{
	AUTO_HOST h = traced_host();
	exit_guest(&h, 0, VCPU, "interrupt");
	enter_guest(&h, 2, VCPU);
	exit_guest(&h, 10, VCPU, "interrupt");
	SAMPLE(&h, 10, VCPU, .guest_ip = IN_KERNEL);
	enter_guest(&h, 11, VCPU);
	AUTO_TIMES *times = analyse(&h);
	assert_int_equal(vp_times_find(times, WEB)->exits.value, 1);
	assert_int_equal(vp_times_find(times, WEB)->profiler_exits, 1);
	g_autoptr(GString) text = g_string_new(NULL);
	vp_exits_format(times->exits, 0, text);
	assert_true(g_regex_match_simple(
		"interrupt +1 +2.0 us.*interrupt\\* +1 +1.0 us.*profiler's own", text->str,
		G_REGEX_DOTALL, 0));
}

static void exit_for(struct vp_exit_table *table, const char *name, uint64_t ns, uint64_t address)
{
	struct vp_open_exit open = { 0 };
	vp_exit_table_open(table, &open, &(struct vp_event){ .exit.reason = exit_reasons[3] },
			   &(struct vp_site){ .process = name, .function = name });
	vp_exit_table_feed(table, &open,
			   &(struct vp_event){ .kind = VP_EVENT_CAUSE,
					       .cause = { VP_KVM_MMIO, { .number = address } } });
	vp_exit_table_feed(table, &open, &(struct vp_event){ .kind = VP_EVENT_ENTRY, .time = ns });
}

static void a_guest_cannot_grow_a_row_by_choosing_addresses(void **state)
{
	VP_AUTO(vp_gaps_freep) struct vp_gaps *gaps = vp_gaps_new();
	const struct vp_recorded recorded = { 0 };
	VP_AUTO(vp_exit_table_freep)
	struct vp_exit_table *table = vp_exit_table_new(&recorded, gaps);
	for (uint64_t i = 0; i < 1000; i++)
		exit_for(table, NULL, 5, i);
	VP_AUTO(vp_exits_freep) struct vp_exits *exits = vp_exit_table_finish(table);
	const GArray *causes = row_of(exits, "npf")->causes;
	assert_int_equal(causes->len, 33);
	assert_null(g_array_index(causes, struct vp_exit_cause_row, 0).cause);
	assert_int_equal(g_array_index(causes, struct vp_exit_cause_row, 0).cost.count, 1000 - 32);
}

static void a_guest_cannot_grow_the_table_by_choosing_names(void **state)
{
	VP_AUTO(vp_gaps_freep) struct vp_gaps *gaps = vp_gaps_new();
	const struct vp_recorded recorded = { 0 };
	VP_AUTO(vp_exit_table_freep)
	struct vp_exit_table *table = vp_exit_table_new(&recorded, gaps);
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	for (uint64_t i = 1; i <= 13000; i++) {
		g_ptr_array_add(names, g_strdup_printf("n%" PRIu64, i));
		exit_for(table, names->pdata[i - 1], i, 0);
	}
	VP_AUTO(vp_exits_freep) struct vp_exits *exits = vp_exit_table_finish(table);
	assert_int_equal(exits->rows->len, 12001);
	const struct vp_exit_row *rest = exits->rows->pdata[0], *costliest = exits->rows->pdata[1];
	assert_null(rest->process);
	assert_int_equal(rest->count, 1000);
	assert_int_equal(rest->timed.time_ns, 1000 * 1001 / 2);
	assert_in_range(rest->p99_ns, 990, 1000);
	assert_string_equal(costliest->function, "n13000");
}

/* The guest runs "first" until 500, and then "second". */
static struct made_up guest_with_two_programs(void)
{
	struct made_up m = made_up_guest(1, 1);
	run_program(&m, 10, 7, "first");
	run_program(&m, 10, 8, "second");
	add_switch(&m, 0, 20, 7);
	add_switch(&m, 0, AT(500), 8);
	return m;
}

struct injection {
	struct vp_reader *reader;
	struct vp_event_stream *stream;
	struct vp_exit_sites *x;
};

static void clear_injection(struct injection *i)
{
	vp_exit_sites_free(i->x);
	vp_event_stream_free(i->stream);
	vp_reader_free(i->reader);
}

static struct injection find_sites(const struct host *h, struct vp_model *model)
{
	struct injection i = { .reader = open_host(h) };
	i.stream = vp_event_stream_new(i.reader,
				       &(struct vp_event_stream_setup){ .guests.model = model });
	i.x = vp_exit_sites_new(i.stream);
	vp_event_stream_vcpu(i.stream, WEB, VCPU);
	assert_int_equal(vp_event_stream_read(i.stream, NULL, &(struct vp_error){ "" }), 0);
	return i;
}

static void the_injector_and_the_reports_count_the_same_exits(void **state)
{
	AUTO_MADE_UP m = guest_with_two_programs();
	AUTO_HOST h = traced_host();
	for (uint64_t us = 5; us < 1000; us += 10) {
		exit_at(&h, us, VCPU, us % 20 == 5 ? "cpuid" : "io", CODE, 0);
		enter_guest(&h, us + 1 + us / 300, VCPU);
	}
	VP_AUTO(clear_injection) struct injection i = find_sites(&h, m.model);
	VP_AUTO(vp_exits_freep) struct vp_exits *exits = vp_exit_sites_finish_exits(i.x);
	assert_int_equal(exits->rows->len, 4);
	assert_string_equal(row_of(exits, "io")->process, "second");
	assert_int_equal(row_of(exits, "io")->count, 25);

	VP_AUTO(vp_sites_freep) struct vp_sites *copy = vp_sites_new();
	vp_sites_copy_thread(vp_exit_sites_sites(i.x), VCPU, VP_ALWAYS, copy);
	AUTO_TIMES *times = analyse_with(
		&h, (struct vp_analysis_setup){ .parts = VP_ANALYSE_TRACE, .sites = copy }, NULL);
	g_autoptr(json_object) injected = vp_exits_json(exits);
	g_autoptr(json_object) reported = vp_exits_json(times->exits);
	assert_string_equal(json_object_to_json_string(injected),
			    json_object_to_json_string(reported));
}

static void without_exits_the_hosts_samples_get_the_guests_process(void **state)
{
	AUTO_MADE_UP m = guest_with_two_programs();
	AUTO_HOST h = made_up_host((struct host_setup){ 0 });
	for (uint64_t us = 50; us < 1000; us += 100)
		SAMPLE(&h, us, VCPU, .cpu = 0);
	VP_AUTO(clear_injection) struct injection i = find_sites(&h, m.model);
	struct vp_sites *sites = vp_exit_sites_sites(i.x);
	uint64_t since;
	assert_null(vp_exit_sites_finish_exits(i.x));
	assert_string_equal(vp_sites_at(sites, VCPU, AT(750), &since)->process, "second");
	assert_int_equal(since, AT(550));
	assert_string_equal(vp_sites_at(sites, VCPU, AT(450), &since)->process, "first");
	assert_null(vp_sites_at(sites, VCPU, AT(40), &since));
	assert_null(vp_sites_at(sites, VCPU, AT(520), &since));
}

RUN_TESTS(cmocka_unit_test(one_pass_accounts_for_every_microsecond),
	  cmocka_unit_test(switches_outside_the_samples_do_not_count),
	  cmocka_unit_test(a_selection_cuts_states_waits_and_exits),
	  cmocka_unit_test(a_timelines_slices_add_up_to_the_states),
	  cmocka_unit_test(time_is_unknown_where_records_were_lost),
	  cmocka_unit_test(switches_of_some_cpus_give_no_states),
	  cmocka_unit_test(switches_count_though_the_header_does_not_announce_them),
	  cmocka_unit_test(a_vcpu_without_events_slept_and_a_reused_tid_starts_anew),
	  cmocka_unit_test(waits_on_a_crowded_cpu_are_exact),
	  cmocka_unit_test(exits_have_causes_and_categories),
	  cmocka_unit_test(exits_for_the_profilers_samples_are_set_apart),
	  cmocka_unit_test(a_guest_cannot_grow_a_row_by_choosing_addresses),
	  cmocka_unit_test(a_guest_cannot_grow_the_table_by_choosing_names),
	  cmocka_unit_test(the_injector_and_the_reports_count_the_same_exits),
	  cmocka_unit_test(without_exits_the_hosts_samples_get_the_guests_process))
