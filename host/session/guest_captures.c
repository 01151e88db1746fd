#include "host/session/guest_captures.h"

#include "host/base/files.h"
#include "host/base/stdin_relay.h"

#include <fcntl.h>

/* A pipe's samples wait for a JIT's perf map, so that is fetched again soon. */
#define JIT_INTERVAL VP_SECOND

struct vp_guest_captures {
	GArray *files;		    /* vp_capture_input */
	struct vp_session *session; /* while it writes the last of them */
	struct vp_live_guests live;
	struct vp_model *model; /* NULL if the session has it */
};

int vp_guest_captures_open(char **paths, struct vp_guest_captures **out, struct vp_error *err)
{
	struct vp_guest_captures *c = g_new0(struct vp_guest_captures, 1);
	c->files = g_array_new(FALSE, FALSE, sizeof(struct vp_capture_input));
	for (; paths && *paths; paths++) {
		const struct vp_capture_input file = { open(*paths, O_RDONLY | O_CLOEXEC), *paths };
		if (file.fd < 0) {
			int r = vp_error_errno(err, "cannot open %s", *paths);
			vp_guest_captures_free(c);
			return r;
		}
		g_array_append_val(c->files, file);
	}
	*out = c;
	return 0;
}

static int leave_guests(struct vp_guest_captures *c, struct vp_error *err)
{
	VP_AUTO(vp_session_freep) struct vp_session *session = g_steal_pointer(&c->session);
	return session ? vp_session_finish(session, err) : 0;
}

void vp_guest_captures_free(struct vp_guest_captures *c)
{
	if (!c)
		return;
	struct vp_error why;
	if (leave_guests(c, &why) < 0)
		vp_warn("%s", why.message);
	vp_model_free(c->model);
	for (guint i = 0; i < c->files->len; i++)
		close(g_array_index(c->files, struct vp_capture_input, i).fd);
	g_array_unref(c->files);
	g_free(c);
}

int vp_guest_captures_ask(struct vp_guest_captures *c, const GPtrArray *vms,
			  struct vp_collect_options options, struct vp_error *err)
{
	const struct vp_capture_input file = { vp_scratch_file(err), "the guests' answers" };
	VP_TRY(file.fd);
	g_array_append_val(c->files, file);
	if (options.follow)
		VP_TRY(vp_stdin_relay_start(err));
	options.names_as_it_goes = options.follow;
	c->session = vp_session_start(&(struct vp_session_setup){
		.fleet = { .options = options, .vms = vms, .capture = file },
		.jit_interval = JIT_INTERVAL });
	return options.follow ? 0 : leave_guests(c, err);
}

int vp_guest_captures_load(struct vp_guest_captures *c, const struct vp_timebase *timebase,
			   struct vp_model **model, const struct vp_live_guests **live,
			   struct vp_error *err)
{
	const struct vp_capture_input *files = (void *)c->files->data;
	if (c->session) {
		VP_TRY(vp_session_decode(c->session, timebase, files, c->files->len - 1, err));
	} else {
		c->model = vp_model_new();
		VP_TRY(vp_capture_load(files, c->files->len,
				       &(struct vp_decoder_options){ .timebase = *timebase },
				       c->model, err));
	}
	c->live =
		(struct vp_live_guests){ vp_session_await_names, vp_session_end_round, c->session };
	*live = c->session ? &c->live : NULL;
	*model = c->session ? vp_session_model(c->session) : c->model;
	VP_EACH(struct vp_guest, guest, vp_model_guests(*model))
		if (!vp_guest_info(guest)->pid && !vp_guest_problem(guest))
			vp_guest_add_problem(
				guest, VP_PROBLEM_SYMBOLS,
				"the pid of its process is unknown, so no sample can be matched to "
				"it; capture it with --socket PATH,PID");
	return 0;
}
