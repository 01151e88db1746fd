#include "host/source/worker.h"

#include "host/source/nested_runs.h"
#include "host/source/stand_in.h"

#include "common/protocol.h"

#include <sys/eventfd.h>

#define FIRST_RETRY (500 * VP_MS)
#define LAST_RETRY (4 * VP_SECOND)
/* A deployment that fails shows in the guest's log each time. */
#define LAST_RETRY_OF_WORK (900 * VP_SECOND)
/* A run without end then starts over, at ever longer pauses and with every source. */
#define TIMEOUTS_TO_REOPEN 12
/* A prompt agent is worth this wait, since it knows the processes too. */
#define AGENT_IS_LATE VP_SECOND

struct vp_worker {
	struct vp_source_context context;
	const struct vp_source *first, *source; /* the first that was opened, and the present one */
	void *state;				/* the source's; NULL while none is open */
	struct vp_stand_in *stand_in;		/* while no agent has answered */
	struct vp_setup_time setup_time;
	_Atomic uint64_t late_at;
	GThread *thread;
	void (*on_change)(void *);
	void *listener;
	_Atomic enum vp_stage stage;
	atomic_bool must_stop, must_drain, must_renew, lacks_agent;
};

static void tell_listener(const struct vp_worker *w)
{
	if (w->on_change)
		w->on_change(w->listener);
}

static void reach_stage(struct vp_worker *w, enum vp_stage stage)
{
	vp_watchdog_rest(w->context.watchdog);
	w->stage = stage;
	tell_listener(w);
}

static void close_source(struct vp_worker *w)
{
	if (w->state)
		w->source->close(g_steal_pointer(&w->state));
	vp_setup_time_end(&w->setup_time);
}

static void dismiss_stand_in(void *worker)
{
	struct vp_worker *w = worker;
	if (!w->stand_in)
		return;
	void *state = vp_stand_in_end(g_steal_pointer(&w->stand_in));
	struct vp_failure ignored;
	vp_memory_source.stop(state, &ignored);
	vp_memory_source.close(state);
}

/* The flags are looked at now and then if a stand-in may take the signal, or if there is no
 * eventfd, as when descriptors have run out. */
static void sleep_until(const struct vp_worker *w, uint64_t deadline)
{
	int fd = w->stand_in ? -1 : w->context.wake_fd;
	vp_wait_for_fd(-1, 0, fd < 0 ? MIN(deadline, vp_now() + VP_WATCHDOG_TICK) : deadline, fd);
}

/* Tries until a source as good as the first one opens, the VM is gone, or the following ends. In
 * the last case `failure` still says why the source was lost. */
static int reopen(struct vp_worker *w, struct vp_failure *failure)
{
	const struct vp_collect_options *options = &w->context.options;
	close_source(w);
	/* It must not take the lock that the other run has let go of. */
	if (options->touches_no_guest)
		return -EIO;
	uint64_t given_up =
		options->shared_as ? vp_now() + TIMEOUTS_TO_REOPEN * options->timeout : VP_FOREVER;
	for (uint64_t pause = FIRST_RETRY; vp_now() < given_up;) {
		uint64_t worked = vp_setup_time_ns(&w->setup_time);
		for (uint64_t until = vp_now() + pause; !w->must_stop && vp_now() < until;)
			sleep_until(w, until);
		struct vp_failure later;
		int r = vp_connection_refresh(w->context.connection, &later);
		if (r == 0 && w->must_stop)
			break;
		if (r == 0 && !w->stand_in && w->first != &vp_qga_source)
			w->stand_in = vp_stand_in_start(&w->context);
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
		bool has_worked = vp_setup_time_ns(&w->setup_time) != worked;
		pause = MIN(2 * pause, has_worked ? LAST_RETRY_OF_WORK : LAST_RETRY);
	}
	return vp_error_prefix(&failure->error, -EIO, "what it had sent is used, but then");
}

static int follow(struct vp_worker *w, struct vp_failure *failure)
{
	int r = 0;
	vp_watchdog_set_background(w->context.watchdog, &w->must_stop);
	while (r == 0 && w->context.options.follow && !w->must_stop) {
		r = w->source->poll(w->state, failure);
		tell_listener(w);
		/* A shared connection is for its owner to renew. */
		if (r == 0 && atomic_exchange(&w->must_renew, false) &&
		    w->source != &vp_shared_source)
			r = vp_fail(failure, VP_RETRY, "its connection was being renewed");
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

static void store_access_method(struct vp_worker *w)
{
	const struct vp_source_context *context = &w->context;
	vp_detail_vm(context->vm->name, "reached through %s", context->access_method);
	vp_capture_put_text(context->capture, context->number, VP_CAPTURE_ACCESS,
			    context->access_method);
}

static bool may_deploy(const struct vp_worker *w)
{
	return vp_source_probe(&vp_deployed_agent_source, &w->context).availability == VP_AVAILABLE;
}

static bool may_have_agent(const struct vp_worker *w)
{
	return vp_source_probe(&vp_running_agent_source, &w->context).availability ==
		       VP_AVAILABLE ||
	       may_deploy(w);
}

/* Opens the best source, and takes its snapshot. */
static int reach(struct vp_worker *w, struct vp_failure *failure)
{
	struct vp_source_context *context = &w->context;
	if (context->options.follow && may_have_agent(w))
		w->stand_in = vp_stand_in_start(context);
	if (w->stand_in) {
		vp_watchdog_set_background(context->watchdog, &w->must_stop);
		w->late_at = vp_now() + AGENT_IS_LATE;
		tell_listener(w);
	}
	VP_TRY(vp_sources_open(context, w->stand_in ? &vp_deployed_agent_source : NULL, &w->source,
			       &w->state, failure));
	/* When the other run ends, this one reaches the guest in whatever way it can. */
	w->first = w->source == &vp_shared_source ? NULL : w->source;
	/* A deployed agent is as good as one that was found running, which may have been one. */
	if (w->first == &vp_running_agent_source && may_deploy(w))
		w->first = &vp_deployed_agent_source;
	store_access_method(w);
	int r = w->source->snapshot(w->state, failure);
	context->was_reached = true;
	return r;
}

static int follow_to_end(struct vp_worker *w, struct vp_failure *failure)
{
	w->lacks_agent = !w->source->fetch;
	if (w->lacks_agent)
		vp_source_offer_text(&w->context, VP_KERNEL_TEXT_NO_AGENT);
	reach_stage(w, VP_STAGE_FOLLOWING);
	VP_TRY(follow(w, failure));
	return w->source->stop(w->state, failure);
}

/* Goes on through the guest's RAM after another source has failed. Returns false if it cannot. */
static bool fall_back(struct vp_worker *w, const struct vp_failure *failure)
{
	bool is_dropped =
		failure->recovery == VP_DISCARD || (failure->recovery == VP_DROP && !w->must_stop);
	if (!w->stand_in && w->source && w->source != &vp_memory_source && !is_dropped)
		w->stand_in = vp_stand_in_start(&w->context);
	if (!w->stand_in || failure->recovery == VP_DISCARD)
		return false;
	close_source(w);
	w->state = vp_stand_in_end(g_steal_pointer(&w->stand_in));
	w->source = &vp_memory_source;
	if (w->stage == VP_STAGE_OPENING) {
		g_snprintf(w->context.access_method, sizeof(w->context.access_method),
			   VP_ACCESS_BY_MEMORY,
			   w->must_stop ? "no agent answered before the end"
					: failure->error.message);
		store_access_method(w);
	} else {
		g_autofree char *text = g_strconcat(failure->error.message,
						    "; its RAM has named its kernel since", NULL);
		vp_capture_put_text(w->context.capture, w->context.number, VP_CAPTURE_PROBLEM,
				    text);
	}
	return true;
}

static int collect(struct vp_worker *w, struct vp_failure *failure)
{
	struct vp_source_context *context = &w->context;
	VP_TRY(vp_connection_open(context->vm, context->watchdog, context->options.may_read_memory,
				  context->options.shared_as, &context->connection, failure));
	if (context->vm->role == VP_VM_CHOSEN)
		VP_TRY(vp_connection_clear_leftovers(context->connection, failure));
	/* top and monitor have no use for a guest that is reached after their end. */
	vp_watchdog_give_up_at(context->watchdog,
			       context->options.shared_as ? &w->must_stop : NULL);
	int r = reach(w, failure);
	vp_watchdog_give_up_at(context->watchdog, NULL);
	if (r == 0)
		r = follow_to_end(w, failure);
	if (r < 0 && fall_back(w, failure))
		r = follow_to_end(w, failure);
	VP_TRY(r);
	reach_stage(w, VP_STAGE_STOPPED);
	return serve_fetches(w, failure);
}

static void store_failure(struct vp_worker *w, struct vp_failure *failure)
{
	const struct vp_source_context *context = &w->context;
	bool discarded = failure->recovery == VP_DISCARD;
	if (discarded)
		vp_error_prepend(&failure->error, "it was dropped");
	else if (w->stage == VP_STAGE_OPENING && !vp_interrupted() &&
		 (failure->recovery != VP_DROP || context->vm->facts.paused) &&
		 vp_memory_would_serve(context->vm, &context->options))
		g_strlcat(failure->error.message, ". " VP_REMEDY_MEMORY,
			  sizeof(failure->error.message));
	vp_capture_put_text(context->capture, context->number,
			    discarded ? VP_CAPTURE_DROPPED : VP_CAPTURE_PROBLEM,
			    failure->error.message);
	/* The summary says it too, but only after a recording that may be long. */
	if (w->stage == VP_STAGE_OPENING && context->options.follow &&
	    !context->options.shared_as && !vp_interrupted())
		vp_note("going on without %s: %s", context->vm->name, failure->error.message);
}

static void *run(void *pointer)
{
	struct vp_worker *w = pointer;
	struct vp_failure failure;
	struct vp_nested_runs_reader *nested_runs = vp_nested_runs_start(
		w->context.vm->kvm_directory, w->context.capture, w->context.number);
	if (collect(w, &failure) < 0)
		store_failure(w, &failure);
	dismiss_stand_in(w);
	vp_nested_runs_stop(nested_runs);
	reach_stage(w, VP_STAGE_DRAINED);
	close_source(w);
	/* This is where a channel is unplugged. */
	vp_setup_time_begin(&w->setup_time);
	vp_connection_close(w->context.connection);
	vp_setup_time_end(&w->setup_time);
	reach_stage(w, VP_STAGE_DONE);
	return NULL;
}

struct vp_worker *vp_worker_start(const struct vp_vm *vm, struct vp_capture *capture,
				  uint32_t number, const struct vp_collect_options *options,
				  void (*on_change)(void *), void *context)
{
	struct vp_worker *w = g_new0(struct vp_worker, 1);
	vp_source_context_init(&w->context, vm, options, capture, number);
	w->context.before_welcome = dismiss_stand_in;
	w->context.worker = w;
	w->context.setup_time = &w->setup_time;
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

void vp_worker_renew(struct vp_worker *w)
{
	w->must_renew = true;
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

bool vp_worker_lacks_agent(const struct vp_worker *w)
{
	return w->lacks_agent;
}

uint64_t vp_worker_late_at(const struct vp_worker *w)
{
	return w->late_at;
}

uint64_t vp_worker_setup_ns(struct vp_worker *w)
{
	return vp_setup_time_ns(&w->setup_time);
}

uint64_t vp_worker_alive_at(const struct vp_worker *w)
{
	return vp_watchdog_used_at(w->context.watchdog);
}
