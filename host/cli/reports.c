/* The subcommands that read a profile. */
#include "host/base/files.h"
#include "host/cli/cli.h"
#include "host/profile/analyse.h"
#include "host/profile/exits.h"
#include "host/profile/output.h"
#include "host/report/exit_rows.h"
#include "host/report/exits.h"
#include "host/report/flame.h"
#include "host/report/formats.h"
#include "host/report/stacks.h"
#include "host/report/summary.h"

#include <fcntl.h>
#include <sys/stat.h>

#define PAGE_HEAD_BYTES 512
#define EVENT_OPTION(place, help) VP_TEXT("event", 'e', place, help, "EVENT")
#define JOINED_OPTION(place) \
	VP_FLAG("joined", 0, place, "Put the host's work under the guest code that it is for")
#define WEIGHT_OPTION(place) \
	VP_TEXT("weight", 0, place, "samples or period (period, where periods vary)", "WEIGHT")

void vp_print_either(json_object *rows, const GString *text)
{
	if (rows)
		vp_json_print(rows);
	else
		fputs(text->str, stdout);
}

int vp_spare_profile(const char *profile, const char *output, struct vp_error *err)
{
	g_autofree char *data = g_build_filename(profile, "data", NULL);
	g_autofree char *parent = g_path_get_dirname(output), *name = g_path_get_basename(output);
	if (vp_same_file(profile, output) || vp_same_file(data, output) ||
	    (vp_same_file(profile, parent) && vp_is_sidecar(name)))
		return vp_usage_error(err, "the output %s would replace the profile", output);
	return 0;
}

int vp_cmd_summary(char ***arguments, struct vp_error *err)
{
	VP_AUTO(vp_selection_clear) struct vp_selection selection = { 0 };
	gboolean as_json = FALSE;
	const GOptionEntry options[] = { VP_SELECTION_OPTIONS(&selection),
					 VP_FLAG("json", 0, &as_json, "Print JSON"),
					 { 0 } };
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){ NULL,
				     "Shows where each VM's time went, and what slows it down.",
				     options, NULL, 0 },
		arguments, err));
	VP_TRY(vp_finish_selection(&selection, err));
	VP_AUTO(vp_times_freep) struct vp_times *times = NULL;
	VP_TRY(vp_times_read(&selection, VP_ANALYSE_FOR_FINDINGS, &times, err));
	vp_summary_warn(times, selection.profile);
	g_autoptr(json_object) rows = as_json ? vp_summary_json(times) : NULL;
	g_autoptr(GString) text = g_string_new(NULL);
	if (!as_json)
		vp_summary_format(times, selection.profile, text);
	vp_print_either(rows, text);
	return 0;
}

int vp_cmd_exits(char ***arguments, struct vp_error *err)
{
	VP_AUTO(vp_selection_clear) struct vp_selection selection = { 0 };
	gboolean as_json = FALSE;
	int top = 20;
	const GOptionEntry options[] = { VP_SELECTION_OPTIONS(&selection),
					 VP_FLAG("json", 0, &as_json, "Print every row as JSON"),
					 { "top", 0, 0, G_OPTION_ARG_INT, &top,
					   "How many rows to show (20); 0 for all", "N" },
					 { 0 } };
	VP_TRY(vp_parse_options(&(struct vp_syntax){ NULL,
						     "Ranks VM exits by reason, and by the guest "
						     "function and process that caused them.",
						     options, NULL, 0 },
				arguments, err));
	VP_TRY(vp_finish_selection(&selection, err));
	if (top < 0)
		return vp_usage_error(err, "--top takes 0 or more rows");
	VP_AUTO(vp_exits_freep) struct vp_exits *exits = NULL;
	VP_TRY(vp_exit_rows_read(&selection, !as_json, &exits, err));
	g_autoptr(json_object) rows = as_json ? vp_exits_json(exits) : NULL;
	g_autoptr(GString) text = g_string_new(NULL);
	if (!as_json)
		vp_exits_format(exits, (unsigned)top, text);
	vp_print_either(rows, text);
	return 0;
}

static int parse_weight(const char *name, enum vp_weight *weight, struct vp_error *err)
{
	if (name && strcmp(name, "samples") != 0 && strcmp(name, "period") != 0)
		return vp_usage_error(err, "--weight takes samples or period, not '%s'", name);
	*weight = !name ? VP_WEIGHT_AUTO : name[0] == 's' ? VP_WEIGHT_SAMPLES : VP_WEIGHT_PERIOD;
	return 0;
}

static int read_stacks(struct vp_selection *selection, const char *output, const char *event_name,
		       struct vp_stacks_options options, struct vp_profile_stacks *stacks,
		       struct vp_tree_event **event, struct vp_error *err)
{
	VP_TRY(vp_finish_selection(selection, err));
	const char *profile = selection->profile;
	VP_TRY(vp_spare_profile(profile, output, err));
	unsigned parts = options.with_slices ? VP_ANALYSE_FOR_FINDINGS | VP_ANALYSE_TIMELINE : 0;
	VP_TRY(vp_profile_stacks_open(selection, parts, stacks, err));
	VP_TRY(vp_profile_stacks_read(selection, options, stacks, err));
	vp_summary_warn(stacks->times, profile);
	if (options.joined && !stacks->is_joined)
		vp_warn("%s does not say which guest code the host worked for, so no stacks are "
			"joined. That takes a directory, and the guests' processes or exits",
			profile);
	int r = vp_stack_tree_choose(stacks->tree, event_name, event, err);
	return r < 0 ? vp_error_prefix(err, r, "%s%s", profile,
				       selection->vms || selection->time ? ", as selected" : "")
		     : 0;
}

/* The default output name must not overwrite a link, or a page that another program wrote. */
static bool is_foreign_page(const char *path)
{
	struct stat st;
	if (lstat(path, &st) < 0 || (S_ISREG(st.st_mode) && !st.st_size))
		return false;
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	char head[PAGE_HEAD_BYTES + 1] = "";
	return fd < 0 || vp_pread_all(fd, head, PAGE_HEAD_BYTES, 0) < 0 ||
	       !strstr(head, "<title>virt-perf</title>");
}

int vp_cmd_flame(char ***arguments, struct vp_error *err)
{
	VP_AUTO(vp_selection_clear) struct vp_selection selection = { 0 };
	g_autofree char *output = NULL;
	g_autofree char *event_name = NULL;
	g_autofree char *weight_name = NULL;
	gboolean joined = FALSE;
	const GOptionEntry options[] = {
		VP_SELECTION_OPTIONS(&selection),
		VP_TEXT("output", 'o', &output, "The page (flame.html)", "FILE"),
		EVENT_OPTION(&event_name, "The event that the page opens on"),
		WEIGHT_OPTION(&weight_name),
		JOINED_OPTION(&joined),
		{ 0 }
	};
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){
			NULL, "Writes a flame graph of the host and its VMs as one HTML page.",
			options, NULL, 0 },
		arguments, err));
	enum vp_weight weight;
	VP_TRY(parse_weight(weight_name, &weight, err));
	const char *path = output ? output : "flame.html";
	if (!output && is_foreign_page(path))
		return vp_error_set(err, EEXIST,
				    "%s is not a page of virt-perf's; choose another name with -o",
				    path);
	VP_AUTO(vp_profile_stacks_clear) struct vp_profile_stacks stacks = { 0 };
	struct vp_tree_event *event = NULL;
	VP_TRY(read_stacks(&selection, path, event_name,
			   (struct vp_stacks_options){ .joined = joined, .with_slices = true },
			   &stacks, &event, err));
	VP_AUTO_BUFFER page = { 0 };
	g_autofree char *title = g_path_get_basename(selection.profile);
	vp_write_flame(&stacks, event, weight, title, &page);
	VP_TRY(vp_save_output(path, page.data, page.len, err));
	vp_note("wrote %s", path);
	return 0;
}

int vp_cmd_export(char ***arguments, struct vp_error *err)
{
	VP_AUTO(vp_selection_clear) struct vp_selection selection = { 0 };
	g_autofree char *output = NULL;
	g_autofree char *format = NULL;
	g_autofree char *event_name = NULL;
	g_autofree char *weight_name = NULL;
	gboolean joined = FALSE;
	const GOptionEntry options[] = {
		VP_SELECTION_OPTIONS(&selection),
		VP_TEXT("output", 'o', &output, "The file (standard output)", "FILE"),
		VP_TEXT("format", 0, &format, "folded or pprof", "FORMAT"),
		EVENT_OPTION(&event_name, "The event (the one that samples the CPU)"),
		WEIGHT_OPTION(&weight_name),
		JOINED_OPTION(&joined),
		{ 0 }
	};
	VP_TRY(vp_parse_options(&(struct vp_syntax){ "--format FORMAT",
						     "Writes a profile's stacks for other tools.",
						     options, NULL, 0 },
				arguments, err));
	enum vp_weight weight;
	VP_TRY(parse_weight(weight_name, &weight, err));
	const char *path = output ? output : "-";
	bool is_pprof = !g_strcmp0(format, "pprof");
	if (!is_pprof && g_strcmp0(format, "folded") != 0)
		return vp_usage_error(err, "give --format folded or --format pprof");
	if (is_pprof && !strcmp(path, "-") && isatty(STDOUT_FILENO))
		return vp_usage_error(err, "a pprof profile is not text; give a file with -o");
	VP_AUTO(vp_profile_stacks_clear) struct vp_profile_stacks stacks = { 0 };
	struct vp_tree_event *event = NULL;
	VP_TRY(read_stacks(
		&selection, path, event_name,
		(struct vp_stacks_options){ .joined = joined, .only_first_event = !event_name },
		&stacks, &event, err));
	const struct vp_stack_tree *tree = stacks.tree;
	if (!event_name && tree->events->len > 1)
		vp_note("exporting %s; --event chooses another of the profile's %u events",
			event->name, tree->events->len);
	VP_AUTO_BUFFER bytes = { 0 };
	if (is_pprof)
		vp_export_pprof(tree, event, weight, stacks.real_time, &bytes);
	int r = is_pprof ? vp_save_output(path, bytes.data, bytes.len, err)
			 : vp_save_folded(event, weight, path, err);
	return r == -EPIPE ? 0 : r;
}
