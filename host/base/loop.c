#include "host/base/loop.h"

#include <stdatomic.h>

struct vp_handler {
	GSource source;
	vp_handler_fn run;
	void *context;
	void *fd_tag; /* NULL without a descriptor */
	uint64_t time, wakes_from;
	atomic_bool is_woken;
};

struct turn {
	int result;
	struct vp_error *err;
};

/* This is the innermost turn, since a handler may turn the loop too. */
static struct turn *present_turn;

static void *new_context(void *unused)
{
	(void)unused;
	return g_main_context_new();
}

GMainContext *vp_loop_context(void)
{
	static GOnce once = G_ONCE_INIT;
	return g_once(&once, new_context, NULL);
}

/* GLib's own ready times are on a clock that NTP slews, and the samples are not. */
static gboolean prepare(GSource *source, gint *timeout_ms)
{
	struct vp_handler *h = (struct vp_handler *)source;
	uint64_t due = h->is_woken ? MIN(h->time, h->wakes_from) : h->time;
	uint64_t left = vp_sub_sat(due, vp_now());
	*timeout_ms = due == VP_FOREVER ? -1 : (gint)MIN((left + VP_MS - 1) / VP_MS, G_MAXINT);
	return !left;
}

static gboolean check(GSource *source)
{
	gint ignored;
	return prepare(source, &ignored);
}

static gboolean dispatch(GSource *source, GSourceFunc callback, void *data)
{
	(void)callback, (void)data;
	struct vp_handler *h = (struct vp_handler *)source;
	struct turn *turn = present_turn;
	if (turn->result < 0 || !h->run)
		return G_SOURCE_CONTINUE;
	h->time = VP_FOREVER;
	h->is_woken = false;
	int r = h->run(h->context, vp_now(), turn->err);
	turn->result = r < 0 ? r : MAX(turn->result, r);
	return G_SOURCE_CONTINUE;
}

struct vp_handler *vp_handler_new(vp_handler_fn run, void *context)
{
	static GSourceFuncs funcs = { .prepare = prepare, .check = check, .dispatch = dispatch };
	struct vp_handler *h = (struct vp_handler *)g_source_new(&funcs, sizeof(*h));
	h->run = run;
	h->context = context;
	h->time = VP_FOREVER;
	g_source_attach(&h->source, vp_loop_context());
	return h;
}

void vp_handler_free(struct vp_handler *h)
{
	if (!h)
		return;
	g_source_destroy(&h->source);
	g_source_unref(&h->source);
}

struct vp_handler *vp_handler_ref(struct vp_handler *h)
{
	g_source_ref(&h->source);
	return h;
}

void vp_handler_unref(struct vp_handler *h)
{
	g_source_unref(&h->source);
}

void vp_handler_set_fd(struct vp_handler *h, int fd)
{
	if (h->fd_tag)
		g_source_remove_unix_fd(&h->source, h->fd_tag);
	h->fd_tag = fd < 0 ? NULL : g_source_add_unix_fd(&h->source, fd, G_IO_IN);
}

void vp_handler_set_time(struct vp_handler *h, uint64_t time)
{
	h->time = time;
}

void vp_handler_wake(struct vp_handler *h)
{
	if (!atomic_exchange(&h->is_woken, true))
		g_main_context_wakeup(vp_loop_context());
}

void vp_handler_defer_wakes(struct vp_handler *h, uint64_t until)
{
	h->wakes_from = until;
}

int vp_loop_turn(uint64_t deadline, struct vp_error *err)
{
	/* Attaching a source wakes the loop, so one handler serves all deadlines. */
	static struct vp_handler *limit;
	limit = limit ? limit : vp_handler_new(NULL, NULL);
	limit->time = deadline;
	struct turn turn = { 0, err }, *outer = present_turn;
	present_turn = &turn;
	g_main_context_iteration(vp_loop_context(), TRUE);
	present_turn = outer;
	return turn.result;
}

int vp_loop_run(uint64_t deadline, struct vp_error *err)
{
	int r = 0;
	while (r == 0 && !vp_interrupted() && vp_now() < deadline)
		r = vp_loop_turn(deadline, err);
	return r;
}
