#include "host/base/files.h"
#include "host/cli/cli.h"
#include "host/cli/copied_options.h"
#include "host/cli/missing_names.h"
#include "host/cli/naming.h"
#include "host/perfdata/provenance.h"
#include "host/profile/make/create.h"
#include "host/profile/make/extract.h"
#include "host/profile/make/rename.h"
#include "host/session/guest_captures.h"
#include "host/vm/recorded.h"

#define REMEDY VP_REMEDY_TARGETS ", or give its files with --capture or --guestmount"

struct inject {
	struct vp_guest_options guests;
	struct vp_copied_options files;
	char *input, *output, *kallsyms, **capture_paths, **debug_dirs;
	gboolean single_file, extract, compress, force, kernel_only, strict;
	struct vp_debug_files *debug_files;
	struct vp_reader *reader;
	struct vp_guest_captures *captures;
};

static void clear_inject(struct inject *c)
{
	vp_guest_options_clear(&c->guests);
	vp_copied_options_clear(&c->files);
	vp_reader_free(c->reader);
	vp_guest_captures_free(c->captures);
	vp_debug_files_free(c->debug_files);
	g_strfreev(c->debug_dirs);
	g_strfreev(c->capture_paths);
	g_free(c->input);
	g_free(c->output);
	g_free(c->kallsyms);
}

static int parse(struct inject *c, char ***arguments, struct vp_error *err)
{
	const GOptionEntry options[] = {
		VP_TEXT("input", 'i', &c->input,
			"The recording: a file, a directory, or - for a pipe", "IN"),
		VP_TEXT("output", 'o', &c->output, "The profile: a directory, or - for a pipe",
			"OUT"),
		VP_FLAG("single-file", 0, &c->single_file, "Write one file instead of a directory"),
		VP_FLAG("compress", 'z', &c->compress, "Compress the records with zstd"),
		VP_FLAG("force", 'f', &c->force,
			"Accepted as in perf; a file's owner is never checked"),
		VP_FLAG("kernel-only", 0, &c->kernel_only,
			"In a pipeline, do not follow processes"),
		VP_FLAG("extract", 0, &c->extract,
			"Keep only what ran inside the --vm of a profile, for its owner"),
		VP_STRICT_OPTION(&c->strict),
		VP_TEXTS("capture", &c->capture_paths, "A file from 'virt-perf capture'", "FILE"),
		VP_TEXT("kallsyms", 0, &c->kallsyms, "The host's /proc/kallsyms", "FILE"),
		VP_DEBUG_DIR_OPTION(&c->debug_dirs),
		VP_TEXT("guestmount", 0, &c->files.mount,
			"Guests' files, as DIR/PID/proc/kallsyms and so on", "DIR"),
		VP_TEXTS("guestkallsyms", &c->files.kallsyms, "A guest's /proc/kallsyms",
			 "FILE[,PID]"),
		VP_TEXTS("guestmodules", &c->files.modules, "A guest's /proc/modules",
			 "FILE[,PID]"),
		VP_TEXTS("guestvmlinux", &c->files.vmlinux, "A guest's vmlinux", "FILE[,PID]"),
		VP_TEXTS("guest-data", &c->files.data, "A perf.data from inside a guest",
			 "FILE,PID[,OFFSET[,SCALE]]"),
		{ 0 },
	};
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){
			"-i IN [-o OUT]",
			"Adds guest names to a recording of a KVM host. Without -o, names a "
			"profile again from debug files.",
			options, &c->guests, 0 },
		arguments, err));
	VP_TRY(vp_debug_files_open(c->debug_dirs, &c->debug_files, err));
	if (!c->input || (!c->output && (!c->debug_files || vp_is_stream(c->input))))
		return vp_usage_error(err,
				      "give the recording with -i and the profile with -o, or to "
				      "name a profile again, -i and --debug-dir");
	return 0;
}

/* A recording that is still being made needs to hear of changes, so its guests are followed. */
static int ask_guests(struct inject *c, const GPtrArray *vms, bool is_live, struct vp_error *err)
{
	struct vp_collect_options options = vp_guest_options_collect(&c->guests);
	options.follow = is_live;
	options.kernel_only = c->kernel_only;
	return vp_guest_captures_ask(c->captures, vms, options, err);
}

static int find_vms(struct inject *c, const struct vp_copied *copied, GPtrArray **vms,
		    struct vp_error *err)
{
	if (!vp_targets_given(&c->guests.targets) &&
	    (c->capture_paths || !vp_copied_is_empty(copied) ||
	     (c->debug_files && c->reader && vp_recording_is_injected(c->reader)))) {
		*vms = g_ptr_array_new();
		return 0;
	}
	VP_TRY(vp_guest_options_find(&c->guests, false, vms, err));
	if (c->reader)
		vp_vms_refuse_unrecorded(*vms, vp_recording_host(c->reader),
					 vp_recording_begun_by(c->reader));
	for (guint i = (*vms)->len; i--;)
		if (((struct vp_vm *)(*vms)->pdata[i])->role == VP_VM_BYSTANDER)
			g_ptr_array_remove_index(*vms, i);
	return 0;
}

static int inject(struct inject *c, const struct vp_copied *copied, const GPtrArray *vms,
		  struct vp_error *err)
{
	const struct vp_timebase timebase = vp_recording_timebase(c->reader);
	struct vp_model *model = NULL;
	const struct vp_live_guests *live = NULL;
	VP_TRY(vp_guest_captures_load(c->captures, &timebase, &model, &live, err));
	const struct vp_profile_options options = {
		.output = c->output,
		.layout = c->single_file ? VP_LAYOUT_FILE : VP_LAYOUT_DIRECTORY,
		.compress = c->compress,
		.kallsyms = c->kallsyms,
		.copied = copied,
		.debug_files = c->debug_files,
		.live = live,
	};
	VP_AUTO(vp_stats_freep) struct vp_stats *stats = vp_stats_new();
	VP_TRY(vp_profile_create(c->reader, model, &options, stats, err));

	bool chose_some = vp_targets_given(&c->guests.targets) && !c->guests.targets.all;
	if (!c->debug_files || !vp_stats_injected(stats))
		vp_say_naming(stats, model, vp_reader_info(c->reader)->name, c->output,
			      chose_some ? NULL : REMEDY);
	if (!vp_stats_injected(stats))
		vp_copied_warn_unused(copied, model);
	g_autofree char *unnamed = vp_chosen_without_names(
		stats, model, vp_targets_given(&c->guests.targets) ? vms : NULL);
	return c->strict && unnamed ? vp_strict_error(unnamed, err) : 0;
}

/* Fails if writing the profile would delete any of the inputs. */
static int check_output(const struct inject *c, const char *input, const char *output,
			struct vp_error *err)
{
	VP_TRY(vp_output_spare_input(output, c->files.mount, err));
	VP_TRY(vp_output_spare_input(output, c->kallsyms, err));
	for (char **path = c->capture_paths; path && *path; path++)
		VP_TRY(vp_output_spare_input(output, *path, err));
	for (char **path = c->debug_dirs; path && *path; path++)
		VP_TRY(vp_output_spare_input(output, *path, err));
	char **const lists[] = { c->files.kallsyms, c->files.modules, c->files.vmlinux,
				 c->files.data };
	for (size_t i = 0; i < VP_COUNT(lists); i++) {
		for (char **argument = lists[i]; argument && *argument; argument++) {
			uint32_t pid;
			g_autofree char *path =
				lists[i] == c->files.data
					? g_strndup(*argument, strcspn(*argument, ","))
					: vp_split_pid(*argument, &pid);
			VP_TRY(vp_output_spare_input(output, path, err));
		}
	}
	return vp_output_check(output, strcmp(input, "-") ? input : "/dev/stdin", err);
}

static bool has_guest_sources(const struct inject *c, const struct vp_copied *copied)
{
	return vp_targets_given(&c->guests.targets) || c->capture_paths ||
	       !vp_copied_is_empty(copied);
}

static int run_extract(const struct inject *c, const struct vp_copied *copied, struct vp_error *err)
{
	if (!c->output)
		return vp_usage_error(err, "--extract takes a directory to write; give it with -o");
	VP_TRY(check_output(c, c->input, c->output, err));
	struct vp_targets others = c->guests.targets;
	others.domains = NULL;
	if (!c->guests.targets.domains || vp_targets_given(&others) || c->guests.dry_run ||
	    c->capture_paths || c->kallsyms || !vp_copied_is_empty(copied) || c->single_file ||
	    vp_is_stream(c->input) || vp_is_stream(c->output))
		return vp_usage_error(err, "--extract takes only a saved profile, --vm NAME, -z, "
					   "and a directory to write");
	VP_AUTO(vp_selection_clear)
	struct vp_selection selection = { .profile = g_strdup(c->input),
					  .vms = g_strdupv(c->guests.targets.domains) };
	VP_TRY(vp_finish_selection(&selection, err));
	uint64_t samples = 0;
	VP_TRY(vp_profile_extract(&selection, c->output, c->compress, &samples, err));
	vp_note("wrote %s, with %" PRIu64 " samples", c->output, samples);
	return 0;
}

static int run_rename(struct inject *c, const struct vp_copied *copied, struct vp_error *err)
{
	g_autofree char *path = vp_profile_own_path(c->input);
	VP_TRY(vp_reader_open(path, &c->reader, err));
	if (!vp_recording_is_injected(c->reader))
		return vp_usage_error(
			err, "%s has no guest names yet, so give the profile to make with -o",
			path);
	if (vp_reader_info(c->reader)->directory && c->single_file)
		return vp_usage_error(err, "give the file that --single-file is to make with -o");
	if (has_guest_sources(c, copied) || c->kallsyms)
		return vp_usage_error(err,
				      "without -o, only debug files can give %s new names; give "
				      "the profile to make with -o",
				      path);
	VP_TRY(check_output(c, path, path, err));
	return c->guests.dry_run ? 0
				 : vp_profile_rename(c->reader, c->debug_files, c->compress, err);
}

static int run_inject(struct inject *c, const struct vp_copied *copied, struct vp_error *err)
{
	VP_TRY(check_output(c, c->input, c->output, err));
	bool is_live = !strcmp(c->input, "-") && lseek(STDIN_FILENO, 0, SEEK_CUR) < 0 &&
		       !isatty(STDIN_FILENO);
	if (is_live)
		vp_spare_one_interrupt();
	else
		VP_TRY(vp_reader_open(c->input, &c->reader, err));

	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(find_vms(c, copied, &vms, err));
	if (c->guests.dry_run) {
		vp_guest_options_print_access(&c->guests, vms);
		return 0;
	}
	if (vms->len)
		VP_TRY(ask_guests(c, vms, is_live, err));
	int r = is_live ? vp_reader_open(c->input, &c->reader, err) : 0;
	r = r < 0 ? r : inject(c, copied, vms, err);
	vp_forget_interrupts();
	return r;
}

int vp_cmd_inject(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_inject) struct inject c = { 0 };
	VP_AUTO(vp_copied_freep) struct vp_copied *copied = vp_copied_new();
	VP_TRY(parse(&c, arguments, err));
	VP_TRY(vp_copied_options_parse(&c.files, copied, err));
	VP_TRY(vp_guest_captures_open(c.capture_paths, &c.captures, err));
	if (c.kallsyms && access(c.kallsyms, R_OK) < 0)
		return vp_error_errno(err, "cannot read %s", c.kallsyms);
	vp_catch_interrupts();
	if (c.extract)
		return run_extract(&c, copied, err);
	return c.output ? run_inject(&c, copied, err) : run_rename(&c, copied, err);
}
