#include "host/source/worker.h"

#include "host/source/nested_runs.h"
#include "host/source/relay.h"
#include "host/source/source_set.h"

#include "common/protocol.h"

#include <sys/eventfd.h>

#define FIRST_RETRY (500 * VP_MS)
#define LAST_RETRY (4 * VP_SECOND)
/* A deployment that fails shows in the guest's log each time. */
#define LAST_RETRY_OF_WORK (900 * VP_SECOND)
/* An endless run then starts over, at ever longer pauses and with every source. */
#define TIMEOUTS_TO_REOPEN 12
/* A prompt agent is worth this wait, since it knows the processes too. */
#define AGENT_IS_LATE VP_SECOND
/* A source may have to go on reading while there is nothing to fetch. */
#define IDLE_FETCH_INTERVAL VP_SECOND

struct vp_worker {
	struct vp_source_context context;
	struct vp_source_set *sources; /* NULL until the connection is open */
	struct vp_setup_time setup_time;
	_Atomic uint64_t late_at;
	GThread *thread;
	void (*on_change)(void *);
	void *listener;
	_Atomic enum vp_stage stage;
	atomic_bool must_stop, must_drain, must_renew, lacks_agent;
};

static void notify(void *worker)
{
	const struct vp_worker *w = worker;
	if (w->on_change)
		w->on_change(w->listener);
}

static void enter_stage(struct vp_worker *w, enum vp_stage stage)
{
	vp_watchdog_rest(w->context.watchdog);
	w->stage = stage;
	notify(w);
}

/* Without an eventfd, as when descriptors have run out, the flags are checked at each tick. */
static void sleep_until(const struct vp_worker *w, uint64_t deadline)
{
	int fd = w->context.wake_fd;
	vp_wait_for_fd(-1, 0, fd < 0 ? MIN(deadline, vp_now() + VP_WATCHDOG_TICK) : deadline, fd);
}

static void serve_other_runs(const struct vp_worker *w)
{
	if (w->context.relay)
		vp_relay_listen(w->context.relay, vp_connection_listener(w->context.connection));
}

/* At the end of a recording, VP_DROP only means that a wait was cut short. */
static bool is_final(const struct vp_worker *w, const struct vp_failure *failure)
{
	return failure->recovery == VP_DISCARD || (failure->recovery == VP_DROP && !w->must_stop);
}

static void store_access_method(struct vp_worker *w)
{
	const struct vp_source_context *context = &w->context;
	g_autofree char *text = vp_source_set_describe(w->sources);
	vp_detail_vm(context->vm->name, "reached through %s", text);
	vp_capture_put_text(context->capture, context->number, VP_CAPTURE_ACCESS, text);
}

/* A job may have begun since the connection was opened, and a run that this one takes over from may
 * have been killed. */
static int open_again(struct vp_worker *w, unsigned required, bool was_relayed,
		      struct vp_failure *failure)
{
	struct vp_connection *connection = w->context.connection;
	bool takes_over = was_relayed && !vp_connection_is_relayed(connection);
	serve_other_runs(w);
	VP_TRY(vp_connection_check_jobs(connection, failure));
	if (takes_over && w->context.vm->role == VP_VM_CHOSEN &&
	    vp_connection_clear_leftovers(connection, failure) < 0)
		return vp_failure_set(failure, VP_RETRY);
	vp_source_set_start_fallbacks(w->sources);
	VP_TRY(vp_source_set_open(w->sources, required, failure));
	if (takes_over)
		store_access_method(w);
	return 0;
}

/* Tries until a source opens that gives what the lost one gave, the VM is gone, or the following
 * ends. In the last case `failure` still says why the source was lost. */
static int reopen(struct vp_worker *w, struct vp_failure *failure)
{
	const struct vp_collect_options *options = &w->context.options;
	unsigned required = vp_source_set_close_lost(w->sources);
	/* This run must not take the lock that the other run has let go of. */
	if (options->touches_no_guest)
		return -EIO;
	bool was_relayed = vp_connection_is_relayed(w->context.connection);
	uint64_t given_up =
		options->is_endless ? vp_now() + TIMEOUTS_TO_REOPEN * options->timeout : VP_FOREVER;
	for (uint64_t pause = FIRST_RETRY; vp_now() < given_up;) {
		uint64_t worked = vp_setup_time_ns(&w->setup_time);
		for (uint64_t until = vp_now() + pause; !w->must_stop && vp_now() < until;)
			sleep_until(w, until);
		struct vp_failure later;
		int r = vp_connection_refresh(w->context.connection, &later);
		if (r == 0 && w->must_stop)
			break;
		if (r == 0)
			r = open_again(w, required, was_relayed, &later);
		if (r == 0)
			return 0;
		if (is_final(w, &later)) {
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

static bool take_renewal(struct vp_worker *w)
{
	bool for_other_run = w->context.relay && vp_relay_take_renewal(w->context.relay);
	return atomic_exchange(&w->must_renew, false) || for_other_run;
}

static int follow(struct vp_worker *w, struct vp_failure *failure)
{
	int r = 0;
	vp_watchdog_set_background(w->context.watchdog, &w->must_stop);
	while (r == 0 && w->context.options.follow && !w->must_stop) {
		w->lacks_agent = !(vp_source_set_gives(w->sources) & VP_GIVES_TASKS);
		r = vp_source_set_poll(w->sources, failure);
		notify(w);
		if (r == 0 && take_renewal(w))
			r = vp_source_set_renew(w->sources, failure);
		if (r < 0 && failure->recovery == VP_RETRY)
			r = reopen(w, failure);
	}
	vp_watchdog_set_background(w->context.watchdog, NULL);
	return r;
}

static int serve_fetches(struct vp_worker *w, struct vp_failure *failure)
{
	while (vp_source_set_gives(w->sources) & (VP_GIVES_FILES | VP_GIVES_KERNEL_TEXT)) {
		bool last = w->must_drain;
		VP_TRY(vp_source_set_fetch(w->sources, failure));
		enter_stage(w, VP_STAGE_STOPPED);
		if (last)
			break;
		/* The source may have taken the signal of a request that came at its very end. */
		if (!w->must_drain)
			sleep_until(w, vp_fetch_queue_length(w->context.fetches)
					       ? vp_now() + VP_WATCHDOG_TICK
					       : vp_now() + IDLE_FETCH_INTERVAL);
	}
	return 0;
}

/* Opens the best sources, and takes their snapshots. */
static int open_sources(struct vp_worker *w, struct vp_failure *failure)
{
	if (w->context.options.follow && vp_source_set_start_fallbacks(w->sources)) {
		vp_watchdog_set_background(w->context.watchdog, &w->must_stop);
		w->late_at = vp_now() + AGENT_IS_LATE;
		notify(w);
	}
	VP_TRY(vp_source_set_open(w->sources, 0, failure));
	store_access_method(w);
	return vp_source_set_snapshot(w->sources, failure);
}

static int follow_to_end(struct vp_worker *w, struct vp_failure *failure)
{
	if (!(vp_source_set_gives(w->sources) & VP_GIVES_KERNEL_TEXT))
		vp_source_offer_text(&w->context, VP_KERNEL_TEXT_NO_AGENT);
	enter_stage(w, VP_STAGE_FOLLOWING);
	VP_TRY(follow(w, failure));
	return vp_source_set_stop(w->sources, failure);
}

/* Goes on with the fallbacks after a better source has failed. Returns false if there are none. */
static bool fall_back(struct vp_worker *w, const struct vp_failure *failure)
{
	if (failure->recovery == VP_DISCARD)
		return false;
	if (w->context.history->has_stored && !is_final(w, failure))
		vp_source_set_start_fallbacks(w->sources);
	bool is_opening = w->stage == VP_STAGE_OPENING;
	if (!vp_source_set_adopt_fallbacks(w->sources, is_opening && w->must_stop
							       ? "no agent answered before the end"
							       : failure->error.message))
		return false;
	if (is_opening) {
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
				  context->options.is_endless, &context->connection, failure));
	serve_other_runs(w);
	w->sources = vp_source_set_new(vp_sources, context, notify, w);
	if (context->vm->role == VP_VM_CHOSEN)
		VP_TRY(vp_connection_clear_leftovers(context->connection, failure));
	/* top and monitor have no use for a guest that answers after their end. */
	vp_watchdog_give_up_at(context->watchdog,
			       context->options.is_endless ? &w->must_stop : NULL);
	int r = open_sources(w, failure);
	vp_watchdog_give_up_at(context->watchdog, NULL);
	if (r == 0)
		r = follow_to_end(w, failure);
	if (r < 0 && fall_back(w, failure))
		r = follow_to_end(w, failure);
	VP_TRY(r);
	enter_stage(w, VP_STAGE_STOPPED);
	return serve_fetches(w, failure);
}

static void store_failure(struct vp_worker *w, struct vp_failure *failure)
{
	const struct vp_source_context *context = &w->context;
	bool discarded = failure->recovery == VP_DISCARD;
	const char *hint = vp_sources_hint(context->vm, &context->options);
	if (discarded) {
		vp_error_prepend(&failure->error, "it was dropped");
	} else if (hint && w->stage == VP_STAGE_OPENING && !vp_interrupted() &&
		   (failure->recovery != VP_DROP || context->vm->facts.paused)) {
		g_strlcat(failure->error.message, ". ", sizeof(failure->error.message));
		g_strlcat(failure->error.message, hint, sizeof(failure->error.message));
	}
	vp_capture_put_text(context->capture, context->number,
			    discarded ? VP_CAPTURE_DROPPED : VP_CAPTURE_PROBLEM,
			    failure->error.message);
	/* The summary says it too, but only after a recording that may be long. */
	if (w->stage == VP_STAGE_OPENING && context->options.follow &&
	    !context->options.is_endless && !vp_interrupted())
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
	if (w->sources)
		vp_source_set_end_threads(w->sources);
	vp_nested_runs_stop(nested_runs);
	enter_stage(w, VP_STAGE_DRAINED);
	vp_source_set_free(g_steal_pointer(&w->sources));
	if (w->context.relay)
		vp_relay_listen(w->context.relay, -1);
	/* This is where a channel is unplugged. */
	vp_setup_time_begin(&w->setup_time);
	vp_connection_close(w->context.connection);
	vp_setup_time_end(&w->setup_time);
	enter_stage(w, VP_STAGE_DONE);
	return NULL;
}

struct vp_worker *vp_worker_start(const struct vp_vm *vm, struct vp_capture *capture,
				  uint32_t number, const struct vp_collect_options *options,
				  void (*on_change)(void *), void *context)
{
	struct vp_worker *w = g_new0(struct vp_worker, 1);
	vp_source_context_init(&w->context, vm, options, capture, number);
	if (options->is_endless)
		w->context.relay = vp_relay_new(
			&(struct vp_relay_setup){ capture, number, vp_source_wants(&w->context),
						  w->context.fetches, w->context.wake_fd });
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
	vp_relay_free(w->context.relay);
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
