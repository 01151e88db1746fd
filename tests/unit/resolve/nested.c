/* Which samples lose their names to a nested guest, by what KVM and the agent have told. */
#include "tests/unit/made_up_agent.h"

#define VMM 7
#define VCPU_THREAD 8
#define APP 9
#define HAS_RUN 1
#define HAS_EVER_RUN 2

/* Up to the time 1000 the VMM's thread runs on CPU 0 and the other program on CPU 1. */
static struct host host_with_a_vmm(struct vp_timebase timebase)
{
	struct host h = made_up_host(2, timebase);
	send_boot(&h.web, "one", 2, 0, CORE);
	send_symbols(&h.web, send_program(&h.web, 5, VMM, "vmm", 1), "emulate", 1);
	SEND_EVENT(&h.web, FORK, 6, .pid = VMM, .tid = VCPU_THREAD, .parent_tid = VMM);
	send_symbols(&h.web, send_program(&h.web, 5, APP, "app", 2), "work", 2);
	send_switch(&h.web, 0, 10, VCPU_THREAD);
	send_switch(&h.web, 1, 10, APP);
	return h;
}

static void send_counters(const struct agent *a, uint64_t from, uint64_t until, uint8_t flags)
{
	const uint64_t record[] = { from, until, flags };
	send_bytes(a, VP_CAPTURE_NESTED, record, sizeof(record));
}

/* A pid of 0 gives an empty list. */
static void send_vmms(const struct agent *a, uint64_t from, uint32_t pid, bool is_complete)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_vmm_list_encode(&(struct vp_vmm_list){ from, is_complete }, &payload);
	if (pid)
		vp_vmm_encode(pid, &payload);
	send_bytes(a, VP_MSG_VMMS, payload.data, payload.len);
}

static void finish(const struct host *h)
{
	send_heartbeat(&h->web, 1000, VP_HEARTBEAT_LAST);
	vp_decoder_end(h->decoder);
}

/* Returns a letter for each vCPU: n if it may be nested, and a dash if it has names. */
static const char *vcpus_at(const struct host *h, uint64_t time)
{
	static char marks[3];
	for (uint32_t vcpu = 0; vcpu < 2; vcpu++) {
		struct vp_location kernel = resolve_on(h->model, 100, vcpu, time, TEXT);
		struct vp_location user = resolve_on(h->model, 100, vcpu, time, CODE);
		bool is_nested = kernel.outcome == VP_UNNAMED_NESTED;
		assert_int_equal(user.outcome == VP_UNNAMED_NESTED, is_nested);
		assert_int_equal(!kernel.function, is_nested);
		assert_true(!is_nested || (!user.function && !kernel.boot && !user.boot));
		marks[vcpu] = is_nested ? 'n' : '-';
	}
	return marks;
}

static void kvms_counters_take_only_the_times_in_which_they_rose(void **state)
{
	AUTO_HOST h = host_with_a_vmm(VP_RAW_TIMEBASE);
	send_counters(&h.web, 1, 100, 0);
	send_counters(&h.web, 100, 200, HAS_RUN | HAS_EVER_RUN);
	send_counters(&h.web, 200, 1000, HAS_EVER_RUN);
	finish(&h);
	assert_string_equal(vcpus_at(&h, 99), "--");
	assert_string_equal(vcpus_at(&h, 100), "nn");
	assert_string_equal(vcpus_at(&h, 199), "nn");
	assert_string_equal(vcpus_at(&h, 200), "--");
}

static void the_agents_list_leaves_other_processes_their_names(void **state)
{
	AUTO_HOST h = host_with_a_vmm(VP_RAW_TIMEBASE);
	send_vmms(&h.web, 0, VMM, true);
	send_vmms(&h.web, 500, VMM, false);
	send_counters(&h.web, 1, 100, HAS_EVER_RUN);
	send_counters(&h.web, 100, 1000, HAS_RUN);
	finish(&h);
	assert_string_equal(vcpus_at(&h, 50), "--");
	assert_string_equal(vcpus_at(&h, 150), "n-");
	assert_string_equal(vcpus_at(&h, 550), "nn");
}

static void without_kvms_counters_the_list_decides(void **state)
{
	AUTO_HOST h = host_with_a_vmm(VP_RAW_TIMEBASE);
	send_vmms(&h.web, 100, VMM, true);
	send_vmms(&h.web, 200, 0, true);
	finish(&h);
	assert_string_equal(vcpus_at(&h, 99), "--");
	assert_string_equal(vcpus_at(&h, 100), "n-");
	assert_string_equal(vcpus_at(&h, 200), "--");
}

static void a_vmm_within_the_clocks_error_counts(void **state)
{
	AUTO_HOST h = host_with_a_vmm(VP_RAW_TIMEBASE);
	const uint64_t pair[] = { 300, 300, 20, VP_CLOCK_PTP };
	send_bytes(&h.web, VP_CAPTURE_CLOCK, pair, sizeof(pair));
	send_vmms(&h.web, 0, VMM, true);
	send_switch(&h.web, 0, 500, 0);
	finish(&h);
	assert_string_equal(vcpus_at(&h, 515), "n-");
	assert_string_equal(vcpus_at(&h, 525), "--");
}

static void outside_the_counted_time_the_vms_past_decides(void **state)
{
	for (uint8_t past = 0; past <= HAS_EVER_RUN; past += HAS_EVER_RUN) {
		AUTO_HOST h = host_with_a_vmm(VP_RAW_TIMEBASE);
		send_counters(&h.web, 400, 500, past);
		finish(&h);
		assert_string_equal(vcpus_at(&h, 300), past ? "nn" : "--");
		assert_string_equal(vcpus_at(&h, 450), "--");
		assert_string_equal(vcpus_at(&h, 600), past ? "nn" : "--");
	}
}

static void without_a_clock_in_common_no_time_is_cleared(void **state)
{
	AUTO_HOST h = host_with_a_vmm((struct vp_timebase){ 0 });
	send_counters(&h.web, 1, 100, HAS_RUN);
	send_counters(&h.web, 100, 1000, HAS_EVER_RUN);
	finish(&h);
	assert_string_equal(vcpus_at(&h, 500), "nn");
}

static void a_live_sample_waits_for_kvms_counters(void **state)
{
	AUTO_HOST h = host_with_a_vmm(VP_RAW_TIMEBASE);
	send_counters(&h.web, 1, 100, 0);
	send_heartbeat(&h.web, 1000, 0);
	vp_decoder_catch_up(h.decoder, 0);
	assert_false(resolve_on(h.model, 100, 0, 99, TEXT).is_early);
	assert_true(resolve_on(h.model, 100, 0, 100, TEXT).is_early);
}

static void the_guests_own_stacks_keep_their_names(void **state)
{
	AUTO_HOST h = host_with_a_vmm(VP_RAW_TIMEBASE);
	send_counters(&h.web, 1, 1000, HAS_RUN);
	finish(&h);
	VP_AUTO(vp_resolver_freep)
	struct vp_resolver *r = vp_resolver_new(h.model, &(struct vp_resolver_options){ 0 });
	struct vp_location frame;
	vp_resolve_in_thread(r, guest_of(&h, &h.web), VCPU_THREAD, 500, CODE, &frame);
	assert_string_equal(frame.function, "emulate");
}

RUN_TESTS(cmocka_unit_test(kvms_counters_take_only_the_times_in_which_they_rose),
	  cmocka_unit_test(the_agents_list_leaves_other_processes_their_names),
	  cmocka_unit_test(without_kvms_counters_the_list_decides),
	  cmocka_unit_test(a_vmm_within_the_clocks_error_counts),
	  cmocka_unit_test(outside_the_counted_time_the_vms_past_decides),
	  cmocka_unit_test(without_a_clock_in_common_no_time_is_cleared),
	  cmocka_unit_test(a_live_sample_waits_for_kvms_counters),
	  cmocka_unit_test(the_guests_own_stacks_keep_their_names))
