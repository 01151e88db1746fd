#include "host/inject/inject.h"

#include "host/base/files.h"
#include "host/base/stdin_relay.h"
#include "host/cli/cli.h"
#include "host/cli/copied_options.h"
#include "host/guest/capture_load.h"

#include <fcntl.h>

#define REMEDY VP_REMEDY_TARGETS ", or give its files with --capture or --guestmount"

/* Longer than the pause between two questions to qemu-ga. */
#define LEAST_PATIENCE (4 * VP_SECOND)

struct inject {
	struct vp_reach reach;
	struct vp_copied_options files;
	char *input, *output, **capture_paths;
	gboolean single_file, compress, force;
	struct vp_reader *reader;
	GArray *captures;		/* vp_capture_input */
	struct vp_collector *collector; /* while it writes the last of them */
};

static void clear_inject(struct inject *c)
{
	vp_reach_clear(&c->reach);
	vp_copied_options_clear(&c->files);
	vp_reader_free(c->reader);
	for (guint i = 0; i < c->captures->len; i++)
		close(g_array_index(c->captures, struct vp_capture_input, i).fd);
	g_array_unref(c->captures);
	g_strfreev(c->capture_paths);
	g_free(c->input);
	g_free(c->output);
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
		VP_TEXTS("capture", &c->capture_paths, "A file from 'virt-perf capture'", "FILE"),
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
		&(struct vp_syntax){ "-i IN -o OUT",
				     "Adds guest names to a recording of a KVM host.", options,
				     &c->reach, 0 },
		arguments, err));
	return c->input && c->output
		       ? 0
		       : vp_usage_error(err, "give the recording with -i and the profile with -o");
}

static int open_captures(struct inject *c, struct vp_error *err)
{
	for (char **path = c->capture_paths; path && *path; path++) {
		struct vp_capture_input input = { open(*path, O_RDONLY | O_CLOEXEC), *path };
		if (input.fd < 0)
			return vp_error_errno(err, "cannot open %s", *path);
		g_array_append_val(c->captures, input);
	}
	return 0;
}

/* A pid in an old recording may since have gone to another VM. */
static void refuse_newer_processes(const struct vp_reader *reader, const GPtrArray *vms)
{
	struct vp_timebase t = vp_recording_timebase(reader);
	uint64_t recorded = t.written_at && t.reference_real
				    ? MIN(t.written_at, t.reference_real + VP_SECOND)
				    : t.written_at;
	struct vp_cursor host = vp_header_feature(vp_reader_header(reader), VP_FEATURE_HOSTNAME);
	vp_cursor_le32(&host);
	const char *host_name = vp_cursor_string(&host);
	VP_EACH(struct vp_vm, vm, vms) {
		if (vm->uuid && host_name[0] && strcmp(host_name, g_get_host_name()) != 0)
			vp_guest_set_problem(&vm->refusal,
					     "the recording is from the host %s, so this is not "
					     "the VM that was recorded",
					     host_name);
		else if (vm->uuid && recorded && vm->started.real_time > recorded)
			vp_guest_set_problem(&vm->refusal, "it was started after the recording, so "
							   "it is not the VM that was recorded");
		if (vm->role != VP_VM_CHOSEN && vm->refusal)
			vm->role = VP_VM_BYSTANDER;
		if (vm->role == VP_VM_BYSTANDER)
			g_clear_pointer(&vm->refusal, g_free);
	}
}

static int leave_guests(struct inject *c, struct vp_error *err)
{
	vp_collector_stop(c->collector);
	return vp_collector_finish(g_steal_pointer(&c->collector), NULL, err);
}

/* A recording that is still being made needs to hear of changes, so its guests are followed. */
static int ask_guests(struct inject *c, GPtrArray *vms, bool is_live, struct vp_error *err)
{
	struct vp_capture_input input = { vp_scratch_file(err), "the guests' answers" };
	VP_TRY(input.fd);
	g_array_append_val(c->captures, input);
	if (is_live)
		VP_TRY(vp_stdin_hold(err));
	struct vp_collect_options options = vp_reach_options(&c->reach);
	options.follow = options.kernel_only = is_live;
	c->collector = vp_collector_start(vms, input.fd, input.name, &options);
	return is_live ? 0 : leave_guests(c, err);
}

static int find_vms(struct inject *c, const struct vp_copied *copied, GPtrArray **vms,
		    struct vp_error *err)
{
	if (!vp_targets_given(&c->reach.targets) &&
	    (c->capture_paths || !vp_copied_is_empty(copied))) {
		*vms = g_ptr_array_new();
		return 0;
	}
	VP_TRY(vp_reach_find(&c->reach, false, vms, err));
	if (c->reader)
		refuse_newer_processes(c->reader, *vms);
	for (guint i = (*vms)->len; i--;)
		if (((struct vp_vm *)(*vms)->pdata[i])->role == VP_VM_BYSTANDER)
			g_ptr_array_remove_index(*vms, i);
	return 0;
}

static int inject(struct inject *c, const struct vp_copied *copied, struct vp_error *err)
{
	VP_AUTO(vp_guests_freep) struct vp_guests *guests = vp_guests_new();
	const struct vp_capture_input *captures = (void *)c->captures->data;
	const struct vp_load_options load = { .timebase = vp_recording_timebase(c->reader),
					      .growing = c->collector
								 ? &captures[c->captures->len - 1]
								 : NULL };
	VP_TRY(vp_capture_load(captures, c->captures->len, &load, guests, err));
	uint64_t patience = MAX(vp_reach_options(&c->reach).timeout / 2, LEAST_PATIENCE);
	VP_AUTO(vp_watch_freep)
	struct vp_watch *watch =
		load.growing ? vp_watch_new(load.growing, guests, &load.timebase, patience) : NULL;
	VP_EACH(struct vp_guest, guest, guests->list)
		if (!guest->pid && !guest->problem)
			vp_guest_set_problem(
				&guest->problem,
				"the pid of its process is unknown, so no sample can be told to be "
				"its own; capture it with --socket PATH,PID");
	const struct vp_inject_options options = { c->output,
						   c->single_file ? VP_LAYOUT_FILE
								  : VP_LAYOUT_DIRECTORY,
						   c->compress, copied, watch };
	VP_AUTO(vp_tally_freep) struct vp_tally *tally = NULL;
	VP_TRY(vp_inject(c->reader, guests, &options, &tally, err));
	vp_tally_report(tally, guests, vp_reader_info(c->reader)->name, REMEDY);
	if (!tally->injected_before)
		vp_copied_warn_unused(copied, guests);
	return 0;
}

/* Fails if writing the profile would delete any of the inputs. */
static int check_output(const struct inject *c, struct vp_error *err)
{
	VP_TRY(vp_output_check(c->output, strcmp(c->input, "-") ? c->input : "/dev/stdin", err));
	VP_TRY(vp_output_check(c->output, c->files.mount, err));
	for (char **path = c->capture_paths; path && *path; path++)
		VP_TRY(vp_output_check(c->output, *path, err));
	char **const lists[] = { c->files.kallsyms, c->files.modules, c->files.vmlinux,
				 c->files.data };
	for (size_t i = 0; i < VP_COUNT(lists); i++) {
		for (char **argument = lists[i]; argument && *argument; argument++) {
			uint32_t pid;
			g_autofree char *path =
				lists[i] == c->files.data
					? g_strndup(*argument, strcspn(*argument, ","))
					: vp_split_pid(*argument, &pid);
			VP_TRY(vp_output_check(c->output, path, err));
		}
	}
	return 0;
}

int vp_cmd_inject(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_inject)
	struct inject c = { .captures =
				    g_array_new(FALSE, FALSE, sizeof(struct vp_capture_input)) };
	VP_AUTO(vp_copied_freep) struct vp_copied *copied = vp_copied_new();
	VP_TRY(parse(&c, arguments, err));
	VP_TRY(vp_copied_options_parse(&c.files, copied, err));
	VP_TRY(open_captures(&c, err));
	bool from_stdin = !strcmp(c.input, "-");
	VP_TRY(check_output(&c, err));
	vp_catch_interrupts();
	bool is_live = from_stdin && lseek(STDIN_FILENO, 0, SEEK_CUR) < 0 && !isatty(STDIN_FILENO);
	if (is_live)
		vp_spare_one_interrupt();
	else
		VP_TRY(vp_reader_open(c.input, &c.reader, err));

	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(find_vms(&c, copied, &vms, err));
	if (c.reach.dry_run) {
		vp_reach_print_plans(&c.reach, vms);
		return 0;
	}
	if (vms->len)
		VP_TRY(ask_guests(&c, vms, is_live, err));
	vp_stdin_release();
	int r = is_live ? vp_reader_open(c.input, &c.reader, err) : 0;
	r = r < 0 ? r : inject(&c, copied, err);
	struct vp_error why;
	vp_forget_interrupts();
	if (c.collector && leave_guests(&c, &why) < 0)
		vp_warn("%s", why.message);
	return r;
}
