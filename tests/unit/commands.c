#include "host/base/vcpu_name.h"
#include "host/cli/perf_command.h"
#include "tests/unit/unit.h"

static void assert_command(const char *given, const char *expected)
{
	VP_AUTO(vp_perf_command_clear) struct vp_perf_command command = vp_perf_command_new();
	bool with_exits = strstr(expected, "kvm_exit");
	g_auto(GStrv) words = g_strsplit(given, " ", -1);
	for (char **word = words; *word;)
		word += vp_perf_command_take(&command, word);
	g_auto(GStrv) argv = vp_perf_command_argv(&command, "perf", "RAW", with_exits);
	g_autofree char *line = g_strjoinv(" ", argv + 2);
	assert_string_equal(line, expected);
}

static void hardware_events_are_made_to_see_guests(void **state)
{
	assert_command("-e cycles,instructions:u,cpu-clock,sched:sched_switch,cycles:H",
		       "-a -k CLOCK_MONOTONIC_RAW -e "
		       "cycles:HG,instructions:uHG,cpu-clock,sched:sched_switch,cycles:H -o RAW");
	assert_command("--event=cache-misses -gecycles",
		       "-a -k CLOCK_MONOTONIC_RAW -e cache-misses:HG -g -e cycles:HG -o RAW");
	assert_command("-e cpu/event=0x3c,umask=0/",
		       "-a -k CLOCK_MONOTONIC_RAW -e cpu/event=0x3c,umask=0/ -o RAW");
}

static void the_users_target_and_clock_replace_the_defaults(void **state)
{
	assert_command("-gp 12 --clockid mono -e task-clock",
		       "-g -p 12 -k mono -e task-clock -o RAW");
	assert_command("-Fmax -z3 -e cs", "-a -k CLOCK_MONOTONIC_RAW -F max -z3 -e cs -o RAW");
}

static void a_sampling_rate_does_not_thin_out_the_exits(void **state)
{
	assert_command("-F 99 -e cycles:u,cpu-clock -e cpu/event=1,umask=2/k",
		       "-a -k CLOCK_MONOTONIC_RAW -e cycles/freq=99/uHG,cpu-clock/freq=99/ -e "
		       "cpu/freq=99,event=1,umask=2/k "
		       "-e kvm:kvm_exit/call-graph=no/ -e kvm:kvm_entry/call-graph=no/ "
		       "--switch-events -o RAW");
}

static void vcpu_threads_are_known_by_name(void **state)
{
	uint32_t number = 0;
	assert_true(vp_vcpu_name_parse("CPU 12/KVM", &number) && number == 12);
	assert_true(vp_vcpu_name_parse("fc_vcpu 3", &number) && number == 3);
	assert_true(vp_vcpu_name_parse("vcpu0", &number) && number == 0);
	assert_false(vp_vcpu_name_parse("CPU 0/TCG", &number) ||
		     vp_vcpu_name_parse("vcpu", &number));
}

RUN_TESTS(cmocka_unit_test(hardware_events_are_made_to_see_guests),
	  cmocka_unit_test(the_users_target_and_clock_replace_the_defaults),
	  cmocka_unit_test(a_sampling_rate_does_not_thin_out_the_exits),
	  cmocka_unit_test(vcpu_threads_are_known_by_name))
