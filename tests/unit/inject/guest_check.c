#include "tests/unit/inject/made_up_recording.h"
#include "tests/unit/inject/viewer.h"

#define AS_FILE ((struct vp_profile_options){ .layout = VP_LAYOUT_FILE })

/* A guest with two CPUs, whose capture does not list its vCPU threads. */
static struct host host_without_tids(void)
{
	struct host h = made_up_host(0, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 2, 0, CORE);
	for (uint32_t cpu = 0; cpu < 2; cpu++) {
		send_program(&h.web, 5, 7 + cpu, cpu ? "second" : "first", 0);
		send_switch(&h.web, cpu, 10, 7 + cpu);
	}
	send_heartbeat(&h.web, 100, VP_HEARTBEAT_LAST);
	vp_decoder_end(h.decoder);
	return h;
}

static void a_threads_name_says_which_vcpu_it_is(void **state)
{
	AUTO_HOST h = host_without_tids();
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	const struct {
		uint32_t pid, tid;
		char name[16];
	} comm = { 100, 101, "CPU 1/KVM" };
	add_record(&r, PERF_RECORD_COMM, 0, 1, &comm, sizeof(comm));
	SAMPLE(&r, 50, TEXT, .pid = 100);
	inject_recording(&r, h.model, AS_FILE, NULL);
	assert_shows("out", "web/second start\n");
}

static void the_order_of_threads_counts_only_with_all_of_them_in_view(void **state)
{
	AUTO_HOST h = host_without_tids();
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	SAMPLE(&r, 50, TEXT, .pid = 100, .vcpu = 5);
	inject_recording(&r, h.model, AS_FILE, NULL);
	assert_shows("out", "web/[guest] start\n");
	assert_true(has_problem(guest_of(&h, &h.web), "debug-threads=on"));
	SAMPLE(&r, 60, TEXT, .pid = 100, .vcpu = 2);
	inject_recording(&r, h.model, AS_FILE, NULL);
	assert_shows("out", "web/second start\nweb/first start\n");
}

static int inject_with_kallsyms(const struct recording *r, struct vp_model *model,
				struct vp_error *err)
{
	assert_true(g_file_set_contents("kallsyms", CORE, -1, NULL));
	VP_AUTO(vp_copied_freep) struct vp_copied *copied = vp_copied_new();
	g_array_append_val(copied->kallsyms, ((struct vp_file_for_vm){ g_strdup("kallsyms"), 0 }));
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = open_recording(r, false);
	return inject(reader, model,
		      (struct vp_profile_options){ .layout = VP_LAYOUT_FILE, .copied = copied },
		      NULL, err);
}

static void a_copied_file_without_a_pid_is_only_for_a_single_vm(void **state)
{
	VP_AUTO(vp_model_freep) struct vp_model *one = vp_model_new();
	VP_AUTO(vp_model_freep) struct vp_model *two = vp_model_new();
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	struct vp_error err;
	SAMPLE(&r, 50, TEXT, .pid = 100);
	assert_int_equal(inject_with_kallsyms(&r, one, &err), 0);
	assert_shows("out", "vm-100/[guest] start\n");
	SAMPLE(&r, 60, TEXT, .pid = 200);
	assert_int_equal(inject_with_kallsyms(&r, two, &err), -EINVAL);
	assert_non_null(strstr(err.message, "as in kallsyms,100. Their pids: 100, 200"));
}

static void a_guest_that_rebooted_unseen_loses_its_names_from_then_on(void **state)
{
	AUTO_HOST h = host_without_tids();
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	g_autoptr(GString) expected = g_string_new(NULL);
	/* So many that the check ahead of the samples sees only these. */
	uint64_t time = 200;
	for (; time < 20000; time++) {
		SAMPLE(&r, time, TEXT, .pid = 100);
		g_string_append(expected, "web/[guest] start\n");
	}
	for (unsigned i = 0; i <= 20; i++) {
		SAMPLE(&r, time++, i < 20 ? TEXT + (200 << 20) : TEXT, .pid = 100);
		g_string_append(expected, "web/[guest] ?\n");
	}
	inject_recording(&r, h.model, AS_FILE, NULL);
	assert_shows("out", expected->str);
	assert_true(has_problem(guest_of(&h, &h.web), "from another boot"));
}

RUN_TESTS(cmocka_unit_test_setup_teardown(a_threads_name_says_which_vcpu_it_is, enter_folder,
					  remove_folder),
	  cmocka_unit_test_setup_teardown(the_order_of_threads_counts_only_with_all_of_them_in_view,
					  enter_folder, remove_folder),
	  cmocka_unit_test_setup_teardown(a_copied_file_without_a_pid_is_only_for_a_single_vm,
					  enter_folder, remove_folder),
	  cmocka_unit_test_setup_teardown(a_guest_that_rebooted_unseen_loses_its_names_from_then_on,
					  enter_folder, remove_folder))
