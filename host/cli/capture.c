#include "host/base/files.h"
#include "host/cli/amounts.h"
#include "host/cli/depth_options.h"
#include "host/cli/naming.h"
#include "host/profile/output.h"
#include "host/session/session.h"

struct capture {
	struct vp_guest_options guests;
	char *path;
	uint64_t duration;
	struct vp_depth depth;
};

static void clear_capture(struct capture *c)
{
	vp_guest_options_clear(&c->guests);
	g_free(c->path);
}

static int parse(struct capture *c, char ***arguments, struct vp_error *err)
{
	g_autofree char *duration = NULL;
	const GOptionEntry options[] = {
		VP_TEXT("output", 'o', &c->path, "The capture file", "FILE"),
		VP_TEXT("duration", 0, &duration,
			"How long; 0 takes one snapshot. Without it, until Ctrl-C", "TIME"),
		VP_DEPTH_OPTIONS(&c->depth),
		{ 0 },
	};
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){ "-o FILE",
				     "Saves what guests report, for 'virt-perf inject --capture'.",
				     options, &c->guests, 0 },
		arguments, err));
	VP_TRY(vp_parse_duration("--duration", duration, VP_ALWAYS, &c->duration, err));
	VP_TRY(vp_depth_check(&c->depth, err));
	if (!c->path && !c->guests.dry_run)
		return vp_usage_error(err, "give the capture file with -o");
	if (c->path && (vp_is_stream(c->path) || g_file_test(c->path, G_FILE_TEST_IS_DIR)))
		return vp_usage_error(err, "-o takes the name of a regular file, which %s is not",
				      c->path);
	return 0;
}

static int follow(const struct capture *c, struct vp_session *session, struct vp_error *err)
{
	VP_TRY(vp_session_decode(session, &VP_RAW_TIMEBASE, NULL, 0, err));
	if (c->duration > 0 && vp_session_is_active(session))
		vp_note("capturing; Ctrl-C ends it");
	VP_TRY(vp_session_follow(session, c->duration, err));
	vp_forget_interrupts();
	VP_TRY(vp_session_finish(session, err));
	return vp_session_decode_rest(session, err);
}

static int report(const struct vp_capture_input *file, const struct vp_model *model,
		  struct vp_error *err)
{
	bool any = false;
	const struct vp_guest *troubled = NULL;
	VP_EACH(const struct vp_guest, guest, vp_model_guests(model)) {
		const struct vp_boot *boot = vp_guest_last_boot(guest);
		any |= boot && (vp_kernel_core(vp_boot_kernel(boot)) ||
				vp_timeline_cpus(vp_boot_timeline(boot)));
		troubled = vp_guest_problem(guest) && !troubled ? guest : troubled;
		if (!boot && !vp_guest_problem(guest))
			continue;
		vp_note("%s (pid %u): %zu kernel symbols, %" PRIu64 " files",
			vp_guest_info(guest)->name, vp_guest_info(guest)->pid,
			boot ? vp_kernel_symbol_count(vp_boot_kernel(boot)) : 0,
			boot ? vp_dsos_added(vp_boot_dsos(boot)) : 0);
		vp_say_guest(guest);
	}
	if (any)
		return 0;
	if (troubled && vp_verbosity() == VP_QUIET)
		return vp_error_set(err, ENODATA, "%s: %s", vp_guest_info(troubled)->name,
				    vp_guest_problem(troubled));
	return vp_error_set(err, ENODATA, "no guest gave its symbols, so %s is not written%s",
			    file->name, troubled ? "" : "; choose a VM: " VP_REMEDY_TARGETS);
}

int vp_cmd_capture(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_capture) struct capture c = { .duration = VP_FOREVER };
	VP_TRY(parse(&c, arguments, err));
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(vp_guest_options_find(&c.guests, false, &vms, err));
	if (c.guests.dry_run) {
		vp_guest_options_print_access(&c.guests, vms);
		return 0;
	}
	VP_TRY(vp_output_check(c.path, NULL, err));
	vp_catch_interrupts();
	VP_AUTO(vp_output_freep) struct vp_output *output = NULL;
	VP_TRY(vp_output_open(c.path, VP_LAYOUT_FILE, &output, err));
	const struct vp_capture_input file = { output->fd, c.path };
	struct vp_collect_options options = vp_depth_options(&c.depth, &c.guests);
	options.follow = c.duration > 0;
	VP_AUTO(vp_session_freep)
	struct vp_session *session = vp_session_start(&(struct vp_session_setup){
		.fleet = { .options = options, .vms = vms, .capture = file } });
	int r = follow(&c, session, err);
	if (r < 0) {
		g_autofree char *kept = g_steal_pointer(&output->staging);
		return vp_error_prefix(err, r, "what was captured is kept as %s", kept);
	}
	VP_TRY(report(&file, vp_session_model(session), err));
	return vp_output_commit(output, err);
}
