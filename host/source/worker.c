#include "host/source/worker.h"

#include <sys/eventfd.h>

#define FIRST_RETRY (500 * VP_MS)
#define LAST_RETRY (4 * VP_SECOND)

struct vp_worker {
	struct vp_source_context context;
	const struct vp_source *first, *source; /* the first that was opened, and the present one */
	void *state;				/* the source's; NULL while none is open */
	GThread *thread;
	void (*on_change)(void *);
	void *listener;
	_Atomic enum vp_stage stage;
	atomic_bool must_stop, must_drain;
};

static void reach_stage(struct vp_worker *w, enum vp_stage stage)
{
	vp_watchdog_rest(w->context.watchdog);
	w->stage = stage;
	w->on_change(w->listener);
}

static void close_source(struct vp_worker *w)
{
	if (w->state)
		w->source->close(g_steal_pointer(&w->state));
}

/* Without an eventfd, as when descriptors have run out, the flags are looked at now and then. */
static void sleep_until(const struct vp_worker *w, uint64_t deadline)
{
	int fd = w->context.wake_fd;
	vp_wait_for_fd(-1, 0, fd < 0 ? MIN(deadline, vp_now() + VP_WATCHDOG_TICK) : deadline, fd);
}

/* Tries until a source as good as the first one opens, the VM is gone, or the following ends. In
 * the last case `failure` still says why the source was lost. */
static int reopen(struct vp_worker *w, struct vp_failure *failure)
{
	close_source(w);
	for (uint64_t pause = FIRST_RETRY;; pause = MIN(2 * pause, LAST_RETRY)) {
		for (uint64_t until = vp_now() + pause; !w->must_stop && vp_now() < until;)
			sleep_until(w, until);
		struct vp_failure later;
		int r = vp_connection_refresh(w->context.connection, &later);
		if (r == 0 && w->must_stop)
			break;
		r = r < 0 ? r
			  : vp_sources_open(&w->context, w->first, &w->source, &w->state, &later);
		if (r == 0)
			return 0;
		if (later.recovery == VP_DISCARD || (later.recovery == VP_DROP && !w->must_stop)) {
			*failure = later;
			return r;
		}
		if (w->must_stop)
			break;
	}
	return vp_error_prefix(&failure->error, -EIO, "what it had sent is used, but then");
}

static int follow(struct vp_worker *w, struct vp_failure *failure)
{
	int r = 0;
	vp_watchdog_set_background(w->context.watchdog, &w->must_stop);
	while (r == 0 && w->context.options.follow && !w->must_stop) {
		r = w->source->poll(w->state, failure);
		w->on_change(w->listener);
		if (r < 0 && failure->recovery == VP_RETRY)
			r = reopen(w, failure);
	}
	vp_watchdog_set_background(w->context.watchdog, NULL);
	return r;
}

static int serve_fetches(struct vp_worker *w, struct vp_failure *failure)
{
	while (w->source->fetch) {
		bool last = w->must_drain;
		VP_TRY(w->source->fetch(w->state, failure));
		reach_stage(w, VP_STAGE_STOPPED);
		if (last)
			break;
		/* The source may have taken the signal of a request that came at its very end. */
		if (!w->must_drain)
			sleep_until(w, vp_fetch_queue_length(w->context.fetches)
					       ? vp_now() + VP_WATCHDOG_TICK
					       : VP_FOREVER);
	}
	return 0;
}

static int collect(struct vp_worker *w, struct vp_failure *failure)
{
	struct vp_source_context *context = &w->context;
	VP_TRY(vp_connection_open(context->vm, context->watchdog, &context->connection, failure));
	if (context->vm->role == VP_VM_CHOSEN)
		VP_TRY(vp_connection_clear_leftovers(context->connection, failure));
	VP_TRY(vp_sources_open(context, NULL, &w->source, &w->state, failure));
	w->first = w->source;
	vp_detail_vm(context->vm->name, "reached through %s", context->route);
	vp_capture_put_text(context->capture, context->number, VP_CAPTURE_ROUTE, context->route);
	VP_TRY(w->source->snapshot(w->state, failure));
	reach_stage(w, VP_STAGE_FOLLOWING);
	VP_TRY(follow(w, failure));
	VP_TRY(w->source->stop(w->state, failure));
	reach_stage(w, VP_STAGE_STOPPED);
	return serve_fetches(w, failure);
}

static void store_failure(struct vp_worker *w, struct vp_failure *failure)
{
	const struct vp_source_context *context = &w->context;
	bool discarded = failure->recovery == VP_DISCARD;
	if (discarded)
		vp_error_prepend(&failure->error, "it was dropped");
	vp_capture_put_text(context->capture, context->number,
			    discarded ? VP_CAPTURE_DROPPED : VP_CAPTURE_PROBLEM,
			    failure->error.message);
	/* The summary says it too, but only after a recording that may be long. */
	if (w->stage == VP_STAGE_OPENING && context->options.follow && !vp_interrupted())
		vp_note("going on without %s: %s", context->vm->name, failure->error.message);
}

static void *run(void *pointer)
{
	struct vp_worker *w = pointer;
	struct vp_failure failure;
	if (collect(w, &failure) < 0)
		store_failure(w, &failure);
	reach_stage(w, VP_STAGE_DRAINED);
	close_source(w);
	vp_connection_close(w->context.connection);
	reach_stage(w, VP_STAGE_DONE);
	return NULL;
}

struct vp_worker *vp_worker_start(const struct vp_vm *vm, struct vp_capture *capture,
				  uint32_t number, const struct vp_collect_options *options,
				  void (*on_change)(void *), void *context)
{
	struct vp_worker *w = g_new0(struct vp_worker, 1);
	vp_source_context_init(&w->context, vm, options, capture, number);
	w->on_change = on_change;
	w->listener = context;
	w->thread = g_thread_new("worker", run, w);
	return w;
}

void vp_worker_free(struct vp_worker *w)
{
	if (!w)
		return;
	g_thread_join(w->thread);
	vp_source_context_clear(&w->context);
	g_free(w);
}

void vp_worker_ask(struct vp_worker *w, enum vp_stage stage)
{
	if (stage >= VP_STAGE_STOPPED)
		w->must_stop = true;
	if (stage >= VP_STAGE_DRAINED)
		w->must_drain = true;
	eventfd_write(w->context.wake_fd, 1);
}

void vp_worker_fetch(struct vp_worker *w, const struct vp_fetch_request *request)
{
	vp_fetch_queue_put(w->context.fetches, request);
	eventfd_write(w->context.wake_fd, 1);
}

enum vp_stage vp_worker_stage(const struct vp_worker *w)
{
	return w->stage;
}

uint64_t vp_worker_alive_at(const struct vp_worker *w)
{
	return vp_watchdog_used_at(w->context.watchdog);
}
