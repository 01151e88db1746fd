#include "host/events/perf_command.h"

#include "host/base/files.h"
#include "host/base/perf_tool.h"
#include "host/events/perf_events.h"
#include "host/events/perf_exits.h"

#define LETTERS_WITH_VALUE "cCDeFGjkmoprtu"
#define LETTERS_WITH_OPTIONAL_VALUE "ISz"
/* Each sample of a guest costs it an exit. At this rate they take under 1% of a vCPU, and do not
 * fall in step with a tick. */
#define DEFAULT_HZ 999

struct long_option {
	const char *name;
	char letter; /* that means the same, or 0 */
	bool has_value;
};

/* The options of perf 6.0 to 7.2 that take a value or bear on the defaults. */
static const struct long_option long_options[] = {
	{ "affinity", 0, true },
	{ "all-cpus", 'a', false },
	{ "branch-filter", 0, true },
	{ "call-graph", 0, true },
	{ "cgroup", 0, true },
	{ "clang-opt", 0, true },
	{ "clang-path", 0, true },
	{ "clockid", 'k', true },
	{ "control", 0, true },
	{ "count", 'c', true },
	{ "cpu", 'C', true },
	{ "delay", 0, true },
	{ "event", 'e', true },
	{ "filter", 0, true },
	{ "freq", 'F', true },
	{ "max-size", 0, true },
	{ "mmap-flush", 0, true },
	{ "mmap-pages", 'm', true },
	{ "num-thread-synthesize", 0, true },
	{ "off-cpu-thresh", 0, true },
	{ "output", 'o', true },
	{ "pfm-events", 0, true },
	{ "pid", 'p', true },
	{ "proc-map-timeout", 0, true },
	{ "realtime", 0, true },
	{ "setup-filter", 0, true },
	{ "switch-max-files", 0, true },
	{ "switch-output-event", 0, true },
	{ "synth", 0, true },
	{ "tid", 't', true },
	{ "uid", 'u', true },
	{ "vmlinux", 0, true },
};

struct vp_perf_command vp_perf_command_new(void)
{
	return (struct vp_perf_command){ .options = g_ptr_array_new_with_free_func(g_free),
					 .workload = g_ptr_array_new_with_free_func(g_free),
					 .mediated_pmu = vp_pmu_is_mediated(VP_SYS_MODULE),
					 .isolation = vp_isolation_read("/sys") };
}

void vp_perf_command_clear(struct vp_perf_command *command)
{
	g_ptr_array_unref(command->options);
	g_ptr_array_unref(command->workload);
	g_free(command->output);
	g_free(command->exit_filter);
	vp_isolation_clear(&command->isolation);
}

static void add_letter(struct vp_perf_command *command, char letter, const char *attached)
{
	command->has_target |= strchr("aCptu", letter) != NULL;
	command->has_narrow_target |= strchr("Cptu", letter) != NULL;
	command->has_ring_size |= letter == 'm';
	command->has_event |= letter == 'e';
	command->has_clock |= letter == 'k';
	command->compresses |= letter == 'z';
	g_ptr_array_add(command->options, g_strdup_printf("-%c%s", letter, attached));
}

/* perf ends a list of CPUs at a blank that follows a comma, and does not say so. */
static char *without_blanks(const char *cpus)
{
	g_autoptr(GRegex) blanks = g_regex_new("^\\s+|\\s+$|\\s*([,-])\\s*", G_REGEX_RAW, 0, NULL);
	return g_regex_replace(blanks, cpus, -1, 0, "\\1", 0, NULL);
}

/* Adds the value of the option that was added last, and returns how many words the two took. */
static unsigned add_value(struct vp_perf_command *command, const char *attached,
			  const char *next_word)
{
	GPtrArray *options = command->options;
	const char *option = options->pdata[options->len - 1];
	const char *given = attached ? attached : next_word;
	char *value = given && !strcmp(option, "-C") ? without_blanks(given) : g_strdup(given);
	if (value && !strcmp(option, "-o")) {
		g_ptr_array_remove_index(options, options->len - 1);
		g_free(command->output);
		command->output = value;
	} else if (value) {
		g_ptr_array_add(options, value);
	}
	return !attached && next_word ? 2 : 1;
}

static const struct long_option *known_option(const char *name)
{
	for (size_t i = 0; i < VP_COUNT(long_options); i++)
		if (!strcmp(name, long_options[i].name))
			return &long_options[i];
	return NULL;
}

/* The installed perf may be newer than the table, and it takes any unique start of a name for the
 * name. Returns the whole name, or `given` if perf's usage has none, for the caller to free. */
static char *look_up_in_usage(const char *given, bool *has_value)
{
	const char *usage = vp_perf_record_usage();
	g_autofree char *start = g_regex_escape_string(given, -1);
	g_autofree char *pattern = g_strdup_printf("^    (?:-\\w, |    )--(%s[\\w-]*)( <|)", start);
	g_autoptr(GRegex) line = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	g_autofree char *name = NULL;
	unsigned count = 0;
	for (bool found = line && g_regex_match(line, usage, 0, &match); found;
	     found = g_match_info_next(match, NULL)) {
		g_autofree char *value = g_match_info_fetch(match, 2);
		g_free(name);
		name = g_match_info_fetch(match, 1);
		*has_value = value[0];
		if (!strcmp(name, given))
			return g_steal_pointer(&name);
		count++;
	}
	*has_value &= count == 1;
	return count == 1 ? g_steal_pointer(&name) : g_strdup(given);
}

static unsigned take_long(struct vp_perf_command *command, char *const *words)
{
	const char *equals = strchr(words[0], '=');
	g_autofree char *given = g_strndup(words[0] + 2, strcspn(words[0] + 2, "="));
	bool has_value = false;
	g_autofree char *name =
		known_option(given) ? g_strdup(given) : look_up_in_usage(given, &has_value);
	const struct long_option *known = known_option(name);
	has_value = known ? known->has_value : has_value;
	if (!strcmp(name, "per-thread"))
		command->has_target = command->has_narrow_target = true;
	command->has_event |= !strcmp(name, "pfm-events");
	command->compresses |= !strcmp(name, "compression-level");
	if (known && known->letter)
		add_letter(command, known->letter, "");
	else
		g_ptr_array_add(command->options,
				g_strconcat("--", name, has_value ? NULL : equals, NULL));
	return has_value ? add_value(command, equals ? equals + 1 : NULL, words[1]) : 1;
}

unsigned vp_perf_command_take(struct vp_perf_command *command, char *const *words)
{
	if (words[0][1] == '-')
		return take_long(command, words);
	for (const char *letter = words[0] + 1; *letter; letter++) {
		bool takes_the_rest = strchr(LETTERS_WITH_OPTIONAL_VALUE, *letter);
		add_letter(command, *letter, takes_the_rest ? letter + 1 : "");
		if (strchr(LETTERS_WITH_VALUE, *letter))
			return add_value(command, letter[1] ? letter + 1 : NULL, words[1]);
		if (takes_the_rest)
			break;
	}
	return 1;
}

/* perf starts its command when the sampling starts, so the command keeps the time exactly. */
void vp_perf_command_set_duration(struct vp_perf_command *command, uint64_t ns)
{
	GPtrArray *words = command->workload;
	bool has_command = words->len;
	char seconds[G_ASCII_DTOSTR_BUF_SIZE];
	g_ascii_formatd(seconds, sizeof(seconds), "%.9g", (double)ns / VP_SECOND);
	g_ptr_array_insert(words, 0, g_strdup(seconds));
	if (has_command)
		g_ptr_array_insert(words, 0, g_strdup("--foreground"));
	g_ptr_array_insert(words, 0, g_strdup(has_command ? "timeout" : "sleep"));
}

char *vp_perf_highest_frequency(void)
{
	char *text = vp_read_text("/proc/sys/kernel", "perf_event_max_sample_rate");
	return text ? g_strstrip(text) : g_strdup("max");
}

static void add(GPtrArray *argv, bool wanted, const char *const *words)
{
	for (; wanted && *words; words++)
		g_ptr_array_add(argv, g_strdup(*words));
}

/* Takes out every -F and -c, and returns the last as a term of an event, or NULL. */
static char *take_out_rate(GPtrArray *argv)
{
	char *term = NULL;
	for (guint i = argv->len - 1; i--;) {
		if (i + 1 == argv->len)
			continue;
		const char *option = argv->pdata[i], *value = argv->pdata[i + 1];
		if ((strcmp(option, "-F") != 0 && strcmp(option, "-c") != 0) ||
		    !g_ascii_isdigit(value[0]))
			continue;
		term = term ? term
			    : g_strconcat(option[1] == 'F' ? "freq=" : "period=", value, NULL);
		g_ptr_array_remove_range(argv, i, 2);
	}
	return term;
}

static bool has_option(const struct vp_perf_command *command, const char *option)
{
	return g_ptr_array_find_with_equal_func(command->options, option, g_str_equal, NULL);
}

/* No event may sample at a frequency on a tickless host. That includes the dummy event that perf
 * adds for its side-band records, and only -c gives that one a period. */
static void fix_periods(const struct vp_perf_command *command, struct vp_event_policy *policy,
			GPtrArray *argv)
{
	const char *rate = policy->rate;
	if (!rate || g_str_has_prefix(rate, "freq="))
		policy->hz = rate ? g_ascii_strtoull(strchr(rate, '=') + 1, NULL, 10) : DEFAULT_HZ;
	/* libpfm's events take no terms. */
	uint64_t period = policy->hz && has_option(command, "--pfm-events")
				  ? MAX(policy->cpu_hz / policy->hz, 1)
				  : 1;
	g_ptr_array_add(argv, g_strdup("-c"));
	g_ptr_array_add(argv, g_strdup_printf("%" PRIu64, period));
}

static bool every_event_takes_a_rate(const GPtrArray *argv)
{
	for (guint i = 1; i < argv->len; i++)
		if (!strcmp(argv->pdata[i - 1], "-e") && !vp_events_take_a_rate(argv->pdata[i]))
			return false;
	return true;
}

static bool spares_cpus(const struct vp_perf_command *command)
{
	return command->isolation.isolated && !command->has_narrow_target;
}

static void add_ring_size(GPtrArray *argv)
{
	uint64_t size = vp_ring_size(vp_ring_budget(), (unsigned)sysconf(_SC_NPROCESSORS_ONLN));
	g_autofree char *text = g_strdup_printf("%" PRIu64 "M", size >> 20);
	add(argv, size > 0, (const char *[]){ "-m", text, NULL });
}

static const char *default_events(const struct vp_perf_command *command)
{
	const char *event = vp_perf_default_event();
	return command->splits_cycles && !strcmp(event, "cycles:HG") ? "cycles:G,cycles:H" : event;
}

/* Adds the user's options and the defaults. Returns whether they hold a hardware event. */
static bool add_options(const struct vp_perf_command *command, bool with_exits, GPtrArray *argv)
{
	add(argv, !command->has_target, (const char *[]){ "-a", NULL });
	add(argv, spares_cpus(command),
	    (const char *[]){ "-C", command->isolation.housekeeping, NULL });
	add(argv, !command->has_event, (const char *[]){ "-e", default_events(command), NULL });
	/* Hardware events refuse the real-time clock, and this one is never slewed. */
	add(argv, !command->has_clock, (const char *[]){ "-k", "CLOCK_MONOTONIC_RAW", NULL });
	bool has_rate = has_option(command, "-F") || has_option(command, "-c");
	add(argv, !has_rate, (const char *[]){ "-F", G_STRINGIFY(DEFAULT_HZ), NULL });
	VP_EACH(const char, option, command->options)
		g_ptr_array_add(argv, g_strdup(option));
	/* -F and -c would thin out tracepoints too, so they become a term of the other events. */
	bool needs_terms = with_exits || (!has_rate && !every_event_takes_a_rate(argv));
	bool needs_periods =
		command->isolation.is_tickless && (with_exits || !has_option(command, "-c"));
	g_autofree char *rate = needs_terms || needs_periods ? take_out_rate(argv) : NULL;
	struct vp_event_policy policy = { .rate = rate,
					  .mediated_pmu = command->mediated_pmu,
					  .cpu_hz = command->isolation.cpu_hz };
	if (needs_periods)
		fix_periods(command, &policy, argv);
	bool has_hardware = false;
	for (guint i = 1; i < argv->len; i++) {
		if (strcmp(argv->pdata[i - 1], "-e") != 0)
			continue;
		g_autofree char *given = argv->pdata[i];
		argv->pdata[i] = vp_events_for_guests(given, &policy, &has_hardware);
	}
	/* With --per-thread, there is a ring for each thread. */
	if (with_exits && !command->has_ring_size && !has_option(command, "--per-thread"))
		add_ring_size(argv);
	if (with_exits)
		vp_exits_add_events(command->exit_filter, argv);
	return has_hardware;
}

int vp_perf_command_check(const struct vp_perf_command *command, bool with_exits,
			  struct vp_error *err)
{
	VP_TRY(vp_perf_check_installed(err));
	g_autoptr(GPtrArray) argv = g_ptr_array_new_with_free_func(g_free);
	add(argv, true, (const char *[]){ "record", "--dry-run", NULL });
	if (add_options(command, with_exits, argv) && command->mediated_pmu)
		vp_warn("KVM gives the PMU to its guests (enable_mediated_pmu), so hardware events "
			"cannot sample them, and one with G keeps VMs from starting. Use "
			"-e cpu-clock:HG");
	g_ptr_array_add(argv, NULL);
	if (vp_perf_lacks_guests())
		vp_warn("perf %s can record guests but shows none of them. Read the profile with "
			"perf 6.0 or later",
			vp_perf_version());
	/* Every perf takes the defaults, and a program that is no perf has no --dry-run. */
	if (!vp_perf_answers() || (!command->options->len && !with_exits) ||
	    vp_perf_run((const char *const *)argv->pdata, NULL, err) == 0)
		return 0;
	return vp_error_prefix(
		err, -EINVAL, "perf record refuses its options, and recorded nothing%s",
		with_exits && strstr(err->message, "kvm")
			? " (--exits takes root, the kvm module, and a perf that was "
			  "built with libtraceevent)"
			: "");
}

char **vp_perf_command_argv(const struct vp_perf_command *command, const char *perf,
			    const char *output, bool with_exits)
{
	GPtrArray *argv = g_ptr_array_new_with_free_func(g_free);
	add(argv, true, (const char *[]){ perf, "record", NULL });
	add(argv, command->is_quiet, (const char *[]){ "-q", NULL });
	add_options(command, with_exits, argv);
	if (spares_cpus(command))
		vp_note("the isolated CPUs %s are not sampled; -C %s,%s includes them",
			command->isolation.isolated, command->isolation.housekeeping,
			command->isolation.isolated);
	add(argv, true,
	    (const char *[]){ "-o", output, command->workload->len ? "--" : NULL, NULL });
	VP_EACH(const char, word, command->workload)
		g_ptr_array_add(argv, g_strdup(word));
	g_ptr_array_add(argv, NULL);
	return (char **)g_ptr_array_free(argv, FALSE);
}

char *vp_shell_words(const char *const *words)
{
	GString *line = g_string_new(NULL);
	for (; *words; words++) {
		bool is_plain = g_regex_match_simple("^[\\w./:,=+-]+$", *words, G_REGEX_RAW, 0);
		g_autofree char *quoted = is_plain ? g_strdup(*words) : g_shell_quote(*words);
		g_string_append_printf(line, "%s%s", line->len ? " " : "", quoted);
	}
	return g_string_free(line, FALSE);
}
