#include "host/base/files.h"
#include "host/base/number.h"
#include "host/base/perf_tool.h"
#include "host/cli/amounts.h"
#include "host/cli/depth_options.h"
#include "host/cli/missing_names.h"
#include "host/cli/naming.h"
#include "host/events/perf_command.h"
#include "host/events/perf_exits.h"
#include "host/profile/analyse.h"
#include "host/report/exits.h"
#include "host/report/summary.h"
#include "host/session/recording.h"

#define EXITS_SHOWN 8
#define DURATIONS ((struct vp_span){ VP_MS, VP_SECOND * 7 * 86400 })

/* On arm64, one event would give all of the host's work inside KVM_RUN the guest's cpumode. */
#ifdef __aarch64__
#define SPLITS_CYCLES true
#else
#define SPLITS_CYCLES false
#endif

struct record {
	struct vp_guest_options guests;
	struct vp_perf_command perf;
	char *output, *duration, **debug_dirs;
	char *bare_command; /* the command, if no "--" came before it */
	struct vp_debug_files *debug_files;
	struct vp_depth depth;
	gboolean exits, single_file, strict;

	char *unnamed; /* the chosen VMs that got no names */
};

static void clear_record(struct record *c)
{
	vp_guest_options_clear(&c->guests);
	vp_perf_command_clear(&c->perf);
	vp_debug_files_free(c->debug_files);
	g_strfreev(c->debug_dirs);
	g_free(c->output);
	g_free(c->unnamed);
	g_free(c->duration);
	g_free(c->bare_command);
}

static bool is_command(const char *word)
{
	g_autofree char *path = g_find_program_in_path(word);
	return path || strchr(word, '/');
}

/* Leaves virt-perf's own options in the result. As in perf, the command may start without "--".
 * `names` gets the words before it that are neither an option nor a command. */
static char **split_arguments(struct record *c, const struct vp_syntax *syntax, char **words,
			      GPtrArray *names)
{
	GPtrArray *own = g_ptr_array_new();
	g_ptr_array_add(own, g_strdup(*words++));
	while (*words && strcmp(*words, "--") != 0) {
		bool is_option = (*words)[0] == '-' && (*words)[1];
		if (!is_option && is_command(*words)) {
			c->bare_command = g_strdup(*words);
			break;
		}
		if (!is_option) {
			g_ptr_array_add(names, *words++);
			continue;
		}
		unsigned count = vp_option_words(syntax, *words);
		if (!count)
			words += vp_perf_command_take(&c->perf, words);
		g_autofree char *output = g_steal_pointer(&c->perf.output);
		if (output)
			g_ptr_array_add(own, g_strconcat("--output=", output, NULL));
		for (; count && *words; count--)
			g_ptr_array_add(own, g_strdup(*words++));
	}
	for (words += !g_strcmp0(*words, "--"); *words; words++)
		g_ptr_array_add(c->perf.workload, g_strdup(*words));
	g_ptr_array_add(own, NULL);
	return (char **)g_ptr_array_free(own, FALSE);
}

/* In `record sleep 5 -o out`, nothing shows whose option -o is. */
static int refuse_late_options(const struct record *c, const struct vp_syntax *syntax,
			       struct vp_error *err)
{
	VP_EACH(const char, word, c->perf.workload)
		if (c->bare_command && vp_option_words(syntax, word))
			return vp_usage_error(err,
					      "%s comes after the command '%s'. Move it in front, "
					      "or if it is the command's own, write '-- %s'",
					      word, c->bare_command, c->bare_command);
	return 0;
}

static int refuse_ambiguous_command(const struct record *c, const GPtrArray *vms,
				    struct vp_error *err)
{
	VP_EACH(const struct vp_vm, vm, vms)
		if (!g_strcmp0(vm->name, c->bare_command))
			return vp_usage_error(
				err,
				"'%s' is both a VM and a command; write '--process %u' "
				"for the VM, or '-- %s' for the command",
				vm->name, vm->pid, vm->name);
	return 0;
}

static int choose_vms(struct record *c, const GPtrArray *names, struct vp_error *err)
{
	VP_EACH(const char, name, names) {
		int r = vp_guest_options_choose(&c->guests, name, err);
		const char *advice =
			g_ascii_isdigit(name[0])
				? "a time goes after --duration, and a pid after --process"
				: "'virt-perf list' shows the VMs";
		if (r == -ESRCH)
			return vp_usage_error(err, "'%s' is neither a command nor a running VM; %s",
					      name, advice);
		VP_TRY(r);
	}
	return 0;
}

static int read_frequency(char **word, struct vp_error *err)
{
	unsigned hz = 0;
	if (strcmp(*word, "max") != 0)
		VP_TRY(vp_parse_frequency("-F", *word, G_MAXINT, &hz, err));
	g_free(*word);
	*word = hz ? g_strdup_printf("%u", hz) : vp_perf_highest_frequency();
	return 0;
}

/* A plain number stays as it is, since a period may have 64 bits. */
static int read_period(char **word, struct vp_error *err)
{
	unsigned period = 0;
	if (vp_text_is(*word, "\\d+"))
		return 0;
	VP_TRY(vp_parse_count("-c", *word, (struct vp_span){ 1, G_MAXUINT }, &period, err));
	g_free(*word);
	*word = g_strdup_printf("%u", period);
	return 0;
}

/* Turns a value of -F or -c such as "99Hz" or "10k" into a plain number. */
static int read_rates(struct vp_perf_command *command, struct vp_error *err)
{
	char **words = (char **)command->options->pdata;
	for (guint i = 1; i < command->options->len; i++) {
		if (!strcmp(words[i - 1], "-F"))
			VP_TRY(read_frequency(&words[i], err));
		else if (!strcmp(words[i - 1], "-c"))
			VP_TRY(read_period(&words[i], err));
	}
	return 0;
}

static int apply_duration(struct record *c, struct vp_error *err)
{
	uint64_t ns = 0;
	VP_TRY(vp_parse_duration("--duration", c->duration, DURATIONS, &ns, err));
	if (ns)
		vp_perf_command_set_duration(&c->perf, ns);
	return 0;
}

static int parse(struct record *c, char **arguments, struct vp_error *err)
{
	const GOptionEntry options[] = {
		VP_TEXT("output", 'o', &c->output, "The profile (" VP_DEFAULT_PROFILE ")", "OUT"),
		VP_TEXT("duration", 0, &c->duration, "End the recording after this time", "TIME"),
		VP_DEPTH_OPTIONS(&c->depth),
		VP_FLAG("exits", 0, &c->exits, "Record VM exits and context switches"),
		VP_FLAG("single-file", 0, &c->single_file, "Write one file instead of a directory"),
		VP_DEBUG_DIR_OPTION(&c->debug_dirs),
		VP_STRICT_OPTION(&c->strict),
		{ 0 },
	};
	const struct vp_syntax syntax = { "[VM]... [PERF RECORD OPTION]... [-- COMMAND]",
					  "Profiles the host and its VMs until COMMAND ends, or "
					  "until Ctrl-C. Other options go to perf record.",
					  options, &c->guests, 0 };
	g_autoptr(GPtrArray) names = g_ptr_array_new();
	g_auto(GStrv) own = split_arguments(c, &syntax, arguments, names);
	VP_TRY(vp_parse_options(&syntax, &own, err));
	VP_TRY(refuse_late_options(c, &syntax, err));
	VP_TRY(read_rates(&c->perf, err));
	VP_TRY(apply_duration(c, err));
	c->perf.is_quiet = vp_verbosity() == VP_QUIET;
	c->perf.splits_cycles = SPLITS_CYCLES;
	c->output = c->output ? c->output : g_strdup(VP_DEFAULT_PROFILE);
	VP_TRY(vp_depth_check(&c->depth, err));
	if (c->exits && (c->single_file || vp_is_stream(c->output)))
		return vp_usage_error(err, "the table of --exits has a place only in a directory");
	VP_EACH(const char, option, c->perf.options)
		if (g_str_has_prefix(option, "--switch-output") ||
		    g_str_has_prefix(option, "--timestamp-filename"))
			return vp_usage_error(err,
					      "%s renames perf's output; run 'virt-perf capture' "
					      "beside perf record, and inject each file",
					      option);
	return choose_vms(c, names, err);
}

static int inject(struct record *c, struct vp_recording *recording, const GPtrArray *vms,
		  struct vp_error *err)
{
	const struct vp_profile_options options = {
		.output = c->output,
		.layout = c->single_file ? VP_LAYOUT_FILE : VP_LAYOUT_DIRECTORY,
		.compress = c->perf.compresses,
		.debug_files = c->debug_files,
	};
	VP_AUTO(vp_stats_freep) struct vp_stats *stats = vp_stats_new();
	struct vp_model *model = NULL;
	VP_TRY(vp_recording_make_profile(recording, &options, stats, &model, err));
	bool chose_some = vp_targets_given(&c->guests.targets) && !c->guests.targets.all;
	vp_say_naming(stats, model, "the recording", c->output,
		      chose_some ? NULL : VP_REMEDY_TARGETS);
	c->unnamed = vp_chosen_without_names(stats, model, vms);
	return 0;
}

static int print_reports(const struct record *c, struct vp_error *err)
{
	if (vp_verbosity() == VP_QUIET || vp_is_stream(c->output))
		return 0;
	vp_note("wrote %s; see it with: perf report -i %s", c->output, c->output);
	VP_AUTO(vp_selection_clear) struct vp_selection all = { .profile = g_strdup(c->output) };
	VP_AUTO(vp_times_freep) struct vp_times *times = NULL;
	VP_TRY(vp_times_read(&all, VP_ANALYSE_FOR_FINDINGS, &times, err));
	vp_summary_warn(times, c->output);
	g_autoptr(GString) text = g_string_new("\n");
	if (times->exits) {
		vp_exits_format_reasons(times->exits, EXITS_SHOWN, text);
		g_string_append_c(text, '\n');
	}
	vp_summary_format(times, c->output, text);
	fputs(text->str, stderr);
	return 0;
}

static void add_option(GPtrArray *words, const char *option, char **values)
{
	for (; values && *values; values++) {
		g_ptr_array_add(words, (char *)option);
		g_ptr_array_add(words, *values);
	}
}

/* With `asks_again`, the command also takes a snapshot of the chosen guests. */
static char *command_to_finish(const struct record *c, const struct vp_recording_info *files,
			       bool asks_again)
{
	const struct vp_targets *targets = &c->guests.targets;
	g_autoptr(GPtrArray) words = g_ptr_array_new();
	const char *const start[] = { "virt-perf", "inject",	   "-i", files->raw,
				      "--capture", files->capture, "-o", c->output };
	for (size_t i = 0; i < VP_COUNT(start); i++)
		g_ptr_array_add(words, (char *)start[i]);
	if (c->single_file)
		g_ptr_array_add(words, (char *)"--single-file");
	add_option(words, "--debug-dir", c->debug_dirs);
	if (asks_again) {
		if (targets->all)
			g_ptr_array_add(words, (char *)"--all");
		if (c->guests.no_deploy)
			g_ptr_array_add(words, (char *)"--no-deploy");
		if (c->guests.read_memory)
			g_ptr_array_add(words, (char *)"--read-memory");
		add_option(words, "--connect", (char *[]){ targets->uri, NULL });
		add_option(words, "--vm", targets->domains);
		add_option(words, "--process", targets->processes);
		add_option(words, "--socket", targets->sockets);
		add_option(words, "--qga", targets->qga_sockets);
		add_option(words, "--vsock", targets->vsocks);
	}
	g_ptr_array_add(words, NULL);
	return vp_shell_words((const char *const *)words->pdata);
}

/* Removes the raw recording, unless more could be made of it. */
static int make_profile(struct record *c, struct vp_recording *recording, const GPtrArray *vms,
			struct vp_error *err)
{
	const struct vp_recording_info *files = vp_recording_info(recording);
	int r = inject(c, recording, vms, err);
	g_autofree char *command = command_to_finish(c, files, r == 0);
	if (r < 0 || c->unnamed)
		vp_recording_keep(recording);
	if (r < 0) {
		vp_complain("%s", err->message);
		return vp_error_set(err, -r,
				    "the recording and the capture are kept in %s. Finish with: %s",
				    files->folder, command);
	}
	if (c->unnamed)
		vp_complain(
			"no sample of %s has a name, so the raw recording is kept in %s. Mend the "
			"cause, and before the guest reboots, finish with: %s",
			c->unnamed, files->folder, command);
	else
		vp_recording_remove(recording);
	return print_reports(c, err);
}

static int record(struct record *c, const char *perf, const GPtrArray *vms, struct vp_error *err)
{
	const struct vp_recording_setup setup = {
		.vms = vms,
		.options = vp_depth_options(&c->depth, &c->guests),
		.command = &c->perf,
		.perf = perf,
		.with_exits = c->exits,
		.also_fine = c->duration ? VP_WORKLOAD_TIMED_OUT : 0,
		.beside = vp_is_stream(c->output) ? VP_DEFAULT_PROFILE : c->output,
		.keeps_stdout_free = vp_is_stream(c->output),
	};
	/* Leaving a guest can take seconds, and goes on while the profile is made. */
	VP_AUTO(vp_recording_freep) struct vp_recording *recording = NULL;
	VP_TRY(vp_recording_run(&setup, &recording, err));
	VP_TRY(make_profile(c, recording, vms, err));
	const char *trouble = vp_recording_info(recording)->trouble;
	if (trouble)
		return vp_error_set(err, EIO, "%s; %s holds what was recorded until then", trouble,
				    c->output);
	return c->strict && c->unnamed ? vp_strict_error(c->unnamed, err) : 0;
}

int vp_cmd_record(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_record) struct record c = { .perf = vp_perf_command_new() };
	g_autofree char *perf = NULL;
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(parse(&c, *arguments, err));
	VP_TRY(vp_debug_files_open(c.debug_dirs, &c.debug_files, err));
	VP_TRY(vp_perf_find(&perf, err));
	VP_TRY(vp_output_check(c.output, NULL, err));
	if (!c.guests.dry_run)
		VP_TRY(vp_perf_command_check(&c.perf, c.exits, err));
	VP_TRY(vp_guest_options_find(&c.guests, true, &vms, err));
	VP_TRY(refuse_ambiguous_command(&c, vms, err));
	c.perf.exit_filter = c.exits ? vp_exits_filter(vms) : NULL;
	if (c.guests.dry_run) {
		g_auto(GStrv) argv = vp_perf_command_argv(&c.perf, perf, "RAW", c.exits);
		g_autofree char *line = vp_shell_words((const char *const *)argv);
		vp_guest_options_print_access(&c.guests, vms);
		printf("The host would run: %s\n", line);
		return 0;
	}
	vp_catch_interrupts();
	return record(&c, perf, vms, err);
}
