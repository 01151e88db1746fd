#include "host/base/files.h"
#include "host/cli/depth_options.h"
#include "host/guest/capture_load.h"
#include "host/inject/tally.h"
#include "host/profile/output.h"

#include <math.h>

struct capture {
	struct vp_reach reach;
	char *path;
	double duration;
	struct vp_depth depth;
};

static void clear_capture(struct capture *c)
{
	vp_reach_clear(&c->reach);
	g_free(c->path);
}

static int parse(struct capture *c, char ***arguments, struct vp_error *err)
{
	const GOptionEntry options[] = {
		VP_TEXT("output", 'o', &c->path, "The capture file", "FILE"),
		{ "duration", 0, 0, G_OPTION_ARG_DOUBLE, &c->duration,
		  "How long; 0 takes one snapshot. Without it, until Ctrl-C", "SECONDS" },
		VP_DEPTH_OPTIONS(&c->depth),
		{ 0 },
	};
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){ "-o FILE",
				     "Saves what guests report, for 'virt-perf inject --capture'.",
				     options, &c->reach, 0 },
		arguments, err));
	if (!(c->duration >= 0))
		return vp_usage_error(err, "--duration takes 0 or more seconds");
	VP_TRY(vp_depth_check(&c->depth, err));
	if (!c->path && !c->reach.dry_run)
		return vp_usage_error(err, "give the capture file with -o");
	if (c->path && (vp_is_stream(c->path) || g_file_test(c->path, G_FILE_TEST_IS_DIR)))
		return vp_usage_error(err, "-o takes the name of a regular file, which %s is not",
				      c->path);
	return 0;
}

static int load(const struct vp_capture_input *input, bool still_growing, struct vp_guests *guests,
		struct vp_error *err)
{
	const struct vp_load_options options = { .timebase = { .known = true,
							       .clock = CLOCK_MONOTONIC_RAW },
						 .growing = still_growing ? input : NULL };
	return vp_capture_load(input, 1, &options, guests, err);
}

static int collect(const struct capture *c, GPtrArray *vms, const struct vp_capture_input *file,
		   struct vp_error *err)
{
	struct vp_collect_options options = vp_depth_options(&c->depth, &c->reach);
	options.follow = c->duration > 0;
	struct vp_collector *collector = vp_collector_start(vms, file->fd, file->name, &options);
	if (options.follow && vp_collector_is_active(collector))
		vp_note("capturing; Ctrl-C ends it");
	uint64_t began = vp_now();
	while ((double)(vp_now() - began) < c->duration * 1e9 && !vp_interrupted() &&
	       vp_collector_is_active(collector))
		g_usleep(20000);
	vp_forget_interrupts();
	vp_collector_stop(collector);

	VP_AUTO(vp_guests_freep) struct vp_guests *guests = vp_guests_new();
	struct vp_error why;
	if (options.follow && !options.kernel_only && load(file, true, guests, &why) < 0)
		vp_warn("%s", why.message);
	vp_guests_want_files_that_ran(guests);
	return vp_collector_finish(collector, guests, err);
}

static int report(const struct vp_capture_input *file, struct vp_error *err)
{
	VP_AUTO(vp_guests_freep) struct vp_guests *guests = vp_guests_new();
	VP_TRY(load(file, false, guests, err));
	bool any = false;
	const struct vp_guest *troubled = NULL;
	VP_EACH(const struct vp_guest, guest, guests->list) {
		const struct vp_boot *boot = vp_guest_last_boot(guest);
		any |= boot && (boot->kernel->core || boot->cpus->len);
		troubled = guest->problem && !troubled ? guest : troubled;
		if (!boot && !guest->problem)
			continue;
		vp_note("%s (pid %u): %zu kernel symbols, %u files", guest->name, guest->pid,
			boot ? boot->kernel->symbol_count : 0, boot ? boot->files->len : 0);
		vp_guest_report(guest);
	}
	if (any)
		return 0;
	if (troubled && vp_verbosity() == VP_QUIET)
		return vp_error_set(err, ENODATA, "%s: %s", troubled->name, troubled->problem);
	return vp_error_set(err, ENODATA, "no guest gave its symbols, so %s is not written%s",
			    file->name, troubled ? "" : "; choose a VM: " VP_REMEDY_TARGETS);
}

int vp_cmd_capture(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_capture) struct capture c = { .duration = INFINITY };
	VP_TRY(parse(&c, arguments, err));
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(vp_reach_find(&c.reach, false, &vms, err));
	if (c.reach.dry_run) {
		vp_reach_print_plans(&c.reach, vms);
		return 0;
	}
	VP_TRY(vp_output_check(c.path, NULL, err));
	vp_catch_interrupts();
	VP_AUTO(vp_output_freep) struct vp_output *output = NULL;
	VP_TRY(vp_output_open(c.path, VP_LAYOUT_FILE, &output, err));
	const struct vp_capture_input file = { output->fd, c.path };
	int r = collect(&c, vms, &file, err);
	if (r < 0) {
		g_autofree char *kept = g_steal_pointer(&output->staging);
		return vp_error_prefix(err, r, "what was captured is kept as %s", kept);
	}
	VP_TRY(report(&file, err));
	return vp_output_commit(output, err);
}
