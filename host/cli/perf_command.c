#include "host/cli/perf_command.h"

#include "host/base/perf_tool.h"
#include "host/cli/console.h"
#include "host/cli/perf_events.h"

#define LETTERS_WITH_VALUE "cCDeFGjkmoprtu"
#define LETTERS_WITH_OPTIONAL_VALUE "ISz"

/* The long options that take a value or bear on the defaults, with the letter that means the same.
 */
static const struct {
	const char *name;
	char letter;
	bool has_value;
} long_options[] = {
	{ "all-cpus", 'a', false },   { "clockid", 'k', true },
	{ "count", 'c', true },	      { "cpu", 'C', true },
	{ "event", 'e', true },	      { "freq", 'F', true },
	{ "pid", 'p', true },	      { "tid", 't', true },
	{ "uid", 'u', true },	      { "affinity", 0, true },
	{ "branch-filter", 0, true }, { "call-graph", 0, true },
	{ "cgroup", 0, true },	      { "control", 0, true },
	{ "delay", 0, true },	      { "filter", 0, true },
	{ "max-size", 0, true },      { "mmap-flush", 0, true },
	{ "mmap-pages", 0, true },    { "num-thread-synthesize", 0, true },
	{ "pfm-events", 0, true },    { "proc-map-timeout", 0, true },
	{ "realtime", 0, true },      { "setup-filter", 0, true },
	{ "synth", 0, true },	      { "vmlinux", 0, true },
};

struct vp_perf_command vp_perf_command_new(void)
{
	return (struct vp_perf_command){ .options = g_ptr_array_new_with_free_func(g_free),
					 .workload = g_ptr_array_new_with_free_func(g_free) };
}

void vp_perf_command_clear(struct vp_perf_command *command)
{
	g_ptr_array_unref(command->options);
	g_ptr_array_unref(command->workload);
}

static void add_letter(struct vp_perf_command *command, char letter, const char *attached)
{
	command->has_target |= strchr("aCptu", letter) != NULL;
	command->has_event |= letter == 'e';
	command->has_clock |= letter == 'k';
	command->compresses |= letter == 'z';
	g_ptr_array_add(command->options, g_strdup_printf("-%c%s", letter, attached));
}

/* Returns how many words the option took. */
static unsigned add_value(struct vp_perf_command *command, const char *attached,
			  const char *next_word)
{
	if (attached || next_word)
		g_ptr_array_add(command->options, g_strdup(attached ? attached : next_word));
	return !attached && next_word ? 2 : 1;
}

static unsigned take_long(struct vp_perf_command *command, char *const *words)
{
	const char *equals = strchr(words[0], '=');
	g_autofree char *name = g_strndup(words[0], strcspn(words[0], "="));
	command->has_target |= !strcmp(name, "--per-thread");
	command->has_event |= !strcmp(name, "--pfm-events");
	command->compresses |= !strcmp(name, "--compression-level");
	for (size_t i = 0; i < VP_COUNT(long_options); i++) {
		if (strcmp(name + 2, long_options[i].name) != 0)
			continue;
		if (long_options[i].letter)
			add_letter(command, long_options[i].letter, "");
		else
			g_ptr_array_add(command->options, g_strdup(name));
		return long_options[i].has_value
			       ? add_value(command, equals ? equals + 1 : NULL, words[1])
			       : 1;
	}
	return add_value(command, words[0], NULL);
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

static void add(GPtrArray *argv, bool wanted, const char *const *words)
{
	for (; wanted && *words; words++)
		g_ptr_array_add(argv, g_strdup(*words));
}

/* -F and -c would apply to the tracepoints too, so they become a term of the other events. */
static char *take_out_rate(GPtrArray *argv)
{
	char *term = NULL;
	for (guint i = argv->len - 1; i--;) {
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

char **vp_perf_command_argv(const struct vp_perf_command *command, const char *perf,
			    const char *output, bool with_exits)
{
	GPtrArray *argv = g_ptr_array_new_with_free_func(g_free);
	add(argv, true, (const char *[]){ perf, "record", NULL });
	add(argv, vp_verbosity() == VP_QUIET, (const char *[]){ "-q", NULL });
	add(argv, !command->has_target, (const char *[]){ "-a", NULL });
	add(argv, !command->has_event, (const char *[]){ "-e", vp_perf_default_event(), NULL });
	/* Hardware events refuse the real-time clock, and this one is never slewed. */
	add(argv, !command->has_clock, (const char *[]){ "-k", "CLOCK_MONOTONIC_RAW", NULL });
	VP_EACH(const char, option, command->options)
		g_ptr_array_add(argv, g_strdup(option));
	g_autofree char *rate = with_exits ? take_out_rate(argv) : NULL;
	for (guint i = 1; i < argv->len; i++) {
		if (strcmp(argv->pdata[i - 1], "-e") != 0)
			continue;
		g_autofree char *given = argv->pdata[i];
		argv->pdata[i] = vp_events_for_guests(given, rate);
	}
	add(argv, with_exits,
	    (const char *[]){ "-e", "kvm:kvm_exit/call-graph=no/", "-e",
			      "kvm:kvm_entry/call-graph=no/", "--switch-events", NULL });
	add(argv, true,
	    (const char *[]){ "-o", output, command->workload->len ? "--" : NULL, NULL });
	VP_EACH(const char, word, command->workload)
		g_ptr_array_add(argv, g_strdup(word));
	g_ptr_array_add(argv, NULL);
	return (char **)g_ptr_array_free(argv, FALSE);
}
