#include "host/cli/perf_command.h"

#include "host/base/perf_tool.h"

#define LETTERS_WITH_VALUE "cCDeFGjkmoprtu"
#define LETTERS_WITH_OPTIONAL_VALUE "ISz"
/* Every exit counts, whatever -F, -c and -g say for the other events. */
#define EVERY_ONE "/period=1,call-graph=no/"

static const char *const long_with_value[] = {
	"affinity", "branch-filter", "call-graph", "cgroup", "clang-opt", "clang-path", "clockid", "control", "count", "cpu", "delay",
	"event", "filter", "freq", "max-size", "mmap-flush", "mmap-pages", "num-thread-synthesize", "pfm-events", "pid",
	"proc-map-timeout", "realtime", "setup-filter", "switch-max-files", "switch-output-event", "synth", "tid", "uid", "vmlinux", NULL,
};

struct vp_perf_command vp_perf_command_new(void)
{
	return (struct vp_perf_command){ .options = g_ptr_array_new_with_free_func(g_free), .workload = g_ptr_array_new_with_free_func(g_free) };
}

void vp_perf_command_clear(struct vp_perf_command *command)
{
	g_ptr_array_unref(command->options);
	g_ptr_array_unref(command->workload);
}

/* perf leaves guests out of a hardware event unless it is told otherwise. Software events ignore that. */
static char *seeing_guests(const char *events)
{
	if (strpbrk(events, "{/"))
		return g_strdup(events);
	g_auto(GStrv) list = g_strsplit(events, ",", -1);
	for (char **event = list; *event; event++) {
		if (!g_regex_match_simple("^[\\w.-]+(:[ukh]+)?$", *event, 0, 0) ||
		    g_regex_match_simple("clock|faults|switches|migrations|^cs\\b|^dummy|^bpf-output", *event, 0, 0))
			continue;
		g_autofree char *plain = *event;
		*event = g_strconcat(plain, strchr(plain, ':') ? "HG" : ":HG", NULL);
	}
	return g_strjoinv(",", list);
}

static void note_letter(struct vp_perf_command *command, char letter)
{
	command->has_target |= strchr("aCptu", letter) != NULL;
	command->has_event |= letter == 'e';
	command->has_clock |= letter == 'k';
	command->compresses |= letter == 'z';
}

static char letter_for(const char *name)
{
	static const char *const names[] = { "aall-cpus", "Ccpu", "ppid", "ttid", "uuid", "aper-thread", "eevent", "kclockid", "zcompression-level" };
	for (size_t i = 0; i < VP_COUNT(names); i++)
		if (!strcmp(names[i] + 1, name))
			return names[i][0];
	return '-';
}

unsigned vp_perf_command_take(struct vp_perf_command *command, char *const *words)
{
	const char *word = words[0];
	size_t value_at; /* in the word; at its end if the value is the next word */
	bool has_value;
	char letter = '-';
	if (word[1] == '-') {
		g_autofree char *name = g_strndup(word + 2, strcspn(word + 2, "="));
		letter = letter_for(name);
		note_letter(command, letter);
		command->has_event |= !strcmp(name, "pfm-events");
		has_value = g_strv_contains(long_with_value, name);
		value_at = MIN(strlen(name) + 3, strlen(word));
	} else {
		for (value_at = 1; word[value_at] && !strchr(LETTERS_WITH_VALUE LETTERS_WITH_OPTIONAL_VALUE, letter); value_at++) {
			letter = word[value_at];
			note_letter(command, letter);
		}
		has_value = strchr(LETTERS_WITH_VALUE, letter);
	}
	bool in_next_word = has_value && !word[value_at] && words[1];
	const char *given = in_next_word ? words[1] : word + value_at;
	g_autofree char *value = letter == 'e' ? seeing_guests(given) : g_strdup(given);
	g_ptr_array_add(command->options, g_strdup_printf("%.*s%s", (int)value_at, word, in_next_word ? "" : value));
	if (in_next_word)
		g_ptr_array_add(command->options, g_steal_pointer(&value));
	return in_next_word ? 2 : 1;
}

static void add(GPtrArray *argv, bool wanted, const char *const *words)
{
	for (; wanted && *words; words++)
		g_ptr_array_add(argv, g_strdup(*words));
}

char **vp_perf_command_argv(const struct vp_perf_command *command, const char *perf, const char *output, bool with_exits)
{
	GPtrArray *argv = g_ptr_array_new();
	add(argv, true, (const char *[]){ perf, "record", NULL });
	add(argv, vp_verbosity() == VP_QUIET, (const char *[]){ "-q", NULL });
	add(argv, !command->has_target, (const char *[]){ "-a", NULL });
	add(argv, !command->has_event, (const char *[]){ "-e", vp_perf_default_event(), NULL });
	/* Hardware events refuse the real-time clock, and this one is never slewed. */
	add(argv, !command->has_clock, (const char *[]){ "-k", "CLOCK_MONOTONIC_RAW", NULL });
	VP_EACH(const char, option, command->options)
		g_ptr_array_add(argv, g_strdup(option));
	add(argv, with_exits, (const char *[]){ "-e", "kvm:kvm_exit" EVERY_ONE, "-e", "kvm:kvm_entry" EVERY_ONE, "--switch-events", NULL });
	add(argv, true, (const char *[]){ "-o", output, command->workload->len ? "--" : NULL, NULL });
	VP_EACH(const char, word, command->workload)
		g_ptr_array_add(argv, g_strdup(word));
	g_ptr_array_add(argv, NULL);
	return (char **)g_ptr_array_free(argv, FALSE);
}
