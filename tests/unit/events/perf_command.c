#include "host/events/perf_command.h"
#include "host/events/perf_exits.h"
#include "tests/unit/unit.h"

static void assert_command_on(struct vp_isolation host, const char *given, const char *expected)
{
	VP_AUTO(vp_perf_command_clear) struct vp_perf_command command = vp_perf_command_new();
	command.mediated_pmu = false;
	vp_isolation_clear(&command.isolation);
	command.isolation = host;
	bool with_exits = strstr(expected, "kvm_exit");
	g_auto(GStrv) words = g_strsplit(given, " ", -1);
	for (char **word = words; *word;)
		word += vp_perf_command_take(&command, word);
	g_auto(GStrv) argv = vp_perf_command_argv(&command, "perf", "RAW", with_exits);
	g_autofree char *line = g_strjoinv(" ", argv + 2);
	/* This machine decides which tracepoints add detail to the exits, and the rings' size. */
	g_autoptr(GRegex) details = g_regex_new(
		"(?<=--switch-events)( -e \\w+:\\w+/call-graph=no/)+| -m \\d+M", 0, 0, NULL);
	g_autofree char *rest = g_regex_replace_literal(details, line, -1, 0, "", 0, NULL);
	assert_string_equal(rest, expected);
}

static void assert_command(const char *given, const char *expected)
{
	assert_command_on((struct vp_isolation){ 0 }, given, expected);
}

static struct vp_isolation isolating(bool is_tickless)
{
	return (struct vp_isolation){ g_strdup("2-7"), g_strdup("0-1"), is_tickless, 2000000000 };
}

static void hardware_events_are_made_to_see_guests(void **state)
{
	assert_command(
		"-c 9 -e cycles,instructions:u,cpu-clock,sched:sched_switch,cycles:H",
		"-a -k CLOCK_MONOTONIC_RAW -c 9 -e "
		"cycles:HG,instructions:uHG,cpu-clock:HG,sched:sched_switch,cycles:H -o RAW");
	assert_command(
		"--event=cache-misses -gecycles",
		"-a -k CLOCK_MONOTONIC_RAW -F 999 -e cache-misses:HG -g -e cycles:HG -o RAW");
	assert_command("-e cpu/event=0x3c,umask=0/",
		       "-a -k CLOCK_MONOTONIC_RAW -F 999 -e cpu/event=0x3c,umask=0/HG -o RAW");
}

static void the_users_target_and_clock_replace_the_defaults(void **state)
{
	assert_command("-gp 12 --clockid mono -e task-clock",
		       "-F 999 -g -p 12 -k mono -e task-clock:HG -o RAW");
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
	assert_command("-ago out -e cs", "-k CLOCK_MONOTONIC_RAW -F 999 -a -g -e cs:HG -o RAW");
}

static void the_last_of_several_rates_counts(void **state)
{
	assert_command("-e cs -F 9 -c 5",
		       "-a -k CLOCK_MONOTONIC_RAW -e cs/period=5/HG -e kvm:kvm_exit/call-graph=no/ "
		       "-e kvm:kvm_entry/call-graph=no/ --switch-events -o RAW");
}

static void the_default_rate_thins_out_no_tracepoint(void **state)
{
	assert_command("-k raw -e g{cycles,cs}:S,faults",
		       "-a -F 999 -k raw -e g{cycles:HG,cs:HG}:S,faults:HG -o RAW");
	assert_command("-k raw -e cycles -e {cs,irq:raise}",
		       "-a -k raw -e cycles/freq=999/HG -e {cs/freq=999/HG,irq:raise} -o RAW");
}

static void isolated_cpus_are_sampled_only_on_request(void **state)
{
	assert_command_on(isolating(false), "-k raw -e cycles -F 99",
			  "-a -C 0-1 -k raw -e cycles:HG -F 99 -o RAW");
	assert_command_on(isolating(false), "-ak raw -e cs",
			  "-C 0-1 -F 999 -a -k raw -e cs:HG -o RAW");
	assert_command_on(isolating(false), "-k raw -e cs --cpu=3",
			  "-F 999 -k raw -e cs:HG -C 3 -o RAW");
}

static void nothing_samples_at_a_frequency_on_a_tickless_host(void **state)
{
	assert_command_on(isolating(true), "-C 0 -k raw -e cycles,cpu-clock,cs,irq:raise -F 100",
			  "-C 0 -k raw -e cycles/period=20000000/HG,cpu-clock/period=10000000/HG,"
			  "cs:HG,irq:raise -c 1 -o RAW");
	assert_command_on(isolating(true), "-p 1 -k raw -e cycles",
			  "-p 1 -k raw -e cycles/period=2002002/HG -c 1 -o RAW");
	assert_command_on(isolating(true), "-k raw -e cycles -c 7",
			  "-a -C 0-1 -k raw -e cycles:HG -c 7 -o RAW");
	assert_command_on(isolating(true), "-k raw -e cycles -c 7",
			  "-a -C 0-1 -k raw -e cycles/period=7/HG -c 1 "
			  "-e kvm:kvm_exit/call-graph=no/ -e kvm:kvm_entry/call-graph=no/ "
			  "--switch-events -o RAW");
}

static void rings_for_exits_are_as_large_as_the_host_allows(void **state)
{
	const uint64_t mb = 1 << 20;
	assert_int_equal(vp_ring_size(UINT64_MAX, 8), 16 * mb);
	assert_int_equal(vp_ring_size(UINT64_MAX, 256), 2 * mb);
	assert_int_equal(vp_ring_size(8 * mb, 2), 2 * mb);
	assert_int_equal(vp_ring_size(8 * mb, 8), 0);
}

RUN_TESTS(cmocka_unit_test(the_default_rate_thins_out_no_tracepoint),
	  cmocka_unit_test(isolated_cpus_are_sampled_only_on_request),
	  cmocka_unit_test(nothing_samples_at_a_frequency_on_a_tickless_host),
	  cmocka_unit_test(rings_for_exits_are_as_large_as_the_host_allows),
	  cmocka_unit_test(hardware_events_are_made_to_see_guests),
	  cmocka_unit_test(the_users_target_and_clock_replace_the_defaults),
	  cmocka_unit_test(a_sampling_rate_does_not_thin_out_the_exits),
	  cmocka_unit_test(an_output_is_found_in_any_spelling),
	  cmocka_unit_test(the_last_of_several_rates_counts))
