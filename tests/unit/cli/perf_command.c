#include "host/cli/perf_command.h"
#include "tests/unit/unit.h"

static void assert_command(const char *given, const char *expected)
{
	VP_AUTO(vp_perf_command_clear) struct vp_perf_command command = vp_perf_command_new();
	command.mediated_pmu = false;
	bool with_exits = strstr(expected, "kvm_exit");
	g_auto(GStrv) words = g_strsplit(given, " ", -1);
	for (char **word = words; *word;)
		word += vp_perf_command_take(&command, word);
	g_auto(GStrv) argv = vp_perf_command_argv(&command, "perf", "RAW", with_exits);
	g_autofree char *line = g_strjoinv(" ", argv + 2);
	/* Which tracepoints add detail to the exits depends on this machine's kernel. */
	g_autoptr(GRegex) details =
		g_regex_new("(?<=--switch-events)( -e \\w+:\\w+/call-graph=no/)+", 0, 0, NULL);
	g_autofree char *rest = g_regex_replace_literal(details, line, -1, 0, "", 0, NULL);
	assert_string_equal(rest, expected);
}

static void hardware_events_are_made_to_see_guests(void **state)
{
	assert_command(
		"-e cycles,instructions:u,cpu-clock,sched:sched_switch,cycles:H",
		"-a -k CLOCK_MONOTONIC_RAW -e "
		"cycles:HG,instructions:uHG,cpu-clock:HG,sched:sched_switch,cycles:H -o RAW");
	assert_command("--event=cache-misses -gecycles",
		       "-a -k CLOCK_MONOTONIC_RAW -e cache-misses:HG -g -e cycles:HG -o RAW");
	assert_command("-e cpu/event=0x3c,umask=0/",
		       "-a -k CLOCK_MONOTONIC_RAW -e cpu/event=0x3c,umask=0/HG -o RAW");
}

static void the_users_target_and_clock_replace_the_defaults(void **state)
{
	assert_command("-gp 12 --clockid mono -e task-clock",
		       "-g -p 12 -k mono -e task-clock:HG -o RAW");
	assert_command("-Fmax -z3 -e cs", "-a -k CLOCK_MONOTONIC_RAW -F max -z3 -e cs:HG -o RAW");
}

static void a_sampling_rate_does_not_thin_out_the_exits(void **state)
{
	assert_command("-F 99 -e cycles:u,cpu-clock -e cpu/event=1,umask=2/k",
		       "-a -k CLOCK_MONOTONIC_RAW -e cycles/freq=99/uHG,cpu-clock/freq=99/HG -e "
		       "cpu/freq=99,event=1,umask=2/kHG "
		       "-e kvm:kvm_exit/call-graph=no/ -e kvm:kvm_entry/call-graph=no/ "
		       "--switch-events -o RAW");
}

static void an_output_is_found_in_any_spelling(void **state)
{
	static const char *const spellings[] = { "-ago out", "-agoout", "-oout", "--output out" };
	for (size_t i = 0; i < VP_COUNT(spellings); i++) {
		VP_AUTO(vp_perf_command_clear)
		struct vp_perf_command command = vp_perf_command_new();
		g_auto(GStrv) words = g_strsplit(spellings[i], " ", -1);
		assert_int_equal(vp_perf_command_take(&command, words), g_strv_length(words));
		assert_string_equal(command.output, "out");
	}
	assert_command("-ago out -e cs", "-k CLOCK_MONOTONIC_RAW -a -g -e cs:HG -o RAW");
}

static void the_last_of_several_rates_counts(void **state)
{
	assert_command("-e cs -F 9 -c 5",
		       "-a -k CLOCK_MONOTONIC_RAW -e cs/period=5/HG -e kvm:kvm_exit/call-graph=no/ "
		       "-e kvm:kvm_entry/call-graph=no/ --switch-events -o RAW");
}

RUN_TESTS(cmocka_unit_test(hardware_events_are_made_to_see_guests),
	  cmocka_unit_test(the_users_target_and_clock_replace_the_defaults),
	  cmocka_unit_test(a_sampling_rate_does_not_thin_out_the_exits),
	  cmocka_unit_test(an_output_is_found_in_any_spelling),
	  cmocka_unit_test(the_last_of_several_rates_counts))
