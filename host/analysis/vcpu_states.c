#include "host/analysis/vcpu_states.h"

#include "host/base/tid_filter.h"

#define RECENT_THREADS 8192
#define RECENT_CPUS 1024
/* When a CPU's log has this many turns, all its waiters catch up, and the log starts anew. */
#define MAX_TURNS 1024

struct vp_run_queue {
	uint32_t cpu;
	uint32_t current; /* a tid */
	GPtrArray *waiters;
	guint turn_count;
	struct vp_turn *turns; /* NULL until a thread has waited here */
};

struct vp_vcpu_states {
	struct vp_vcpu_states_setup setup;
	GHashTable *threads, *queues;
	/* These are in front of the two tables, which are asked several times for each event. */
	struct vp_thread_state *recent_threads[RECENT_THREADS];
	struct vp_run_queue *recent_queues[RECENT_CPUS];
};

static void free_queue(void *pointer)
{
	struct vp_run_queue *queue = pointer;
	g_ptr_array_unref(queue->waiters);
	g_free(queue->turns);
	g_free(queue);
}

struct vp_vcpu_states *vp_vcpu_states_new(const struct vp_vcpu_states_setup *setup)
{
	struct vp_vcpu_states *states = g_new0(struct vp_vcpu_states, 1);
	states->setup = *setup;
	states->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	states->queues = g_hash_table_new_full(NULL, NULL, NULL, free_queue);
	return states;
}

void vp_vcpu_states_free(struct vp_vcpu_states *states)
{
	if (!states)
		return;
	g_hash_table_unref(states->threads);
	g_hash_table_unref(states->queues);
	g_free(states);
}

struct vp_thread_state *vp_vcpu_states_thread(struct vp_vcpu_states *states, uint32_t tid)
{
	struct vp_thread_state **recent = &states->recent_threads[tid % RECENT_THREADS];
	if (*recent && (*recent)->tid == tid)
		return *recent;
	if (!tid || tid == VP_NO_TID)
		return NULL;
	struct vp_thread_state *thread =
		g_hash_table_lookup(states->threads, GUINT_TO_POINTER(tid));
	if (!thread) {
		thread = g_new(struct vp_thread_state, 1);
		*thread = (struct vp_thread_state){ .tid = tid, .state = VP_VCPU_UNKNOWN };
		g_hash_table_insert(states->threads, GUINT_TO_POINTER(tid), thread);
		states->setup.adopt(thread, states->setup.context);
	}
	*recent = thread;
	return thread;
}

static struct vp_run_queue *queue_of(struct vp_vcpu_states *states, uint32_t cpu)
{
	struct vp_run_queue **recent = &states->recent_queues[cpu % RECENT_CPUS];
	if (*recent && (*recent)->cpu == cpu)
		return *recent;
	*recent = g_hash_table_lookup(states->queues, GUINT_TO_POINTER(cpu));
	if (!*recent) {
		*recent = g_new(struct vp_run_queue, 1);
		**recent = (struct vp_run_queue){ cpu, VP_NO_TID, g_ptr_array_new(), 0, NULL };
		g_hash_table_insert(states->queues, GUINT_TO_POINTER(cpu), *recent);
	}
	return *recent;
}

static uint32_t key_of(struct vp_vcpu_states *states, uint32_t tid)
{
	const struct vp_thread_state *thread = vp_vcpu_states_thread(states, tid);
	return thread ? thread->key : tid ? VP_KEY_UNKNOWN : VP_KEY_IDLE;
}

static void leave_queue(struct vp_thread_state *thread)
{
	struct vp_run_queue *queue = g_steal_pointer(&thread->queue);
	struct vp_thread_state *last = queue->waiters->pdata[queue->waiters->len - 1];
	last->place = thread->place;
	g_ptr_array_remove_index_fast(queue->waiters, thread->place);
	if (!queue->waiters->len)
		queue->turn_count = 0;
}

static void enter(struct vp_thread_state *thread, enum vp_vcpu_state state)
{
	if (thread->queue)
		leave_queue(thread);
	thread->state = state;
	thread->is_preempted = false;
}

/* `queue` is NULL if the recording does not say who else runs. */
static void start_waiting(struct vp_thread_state *thread, struct vp_run_queue *queue)
{
	enter(thread, VP_VCPU_WAITING);
	if (!queue)
		return;
	thread->queue = queue;
	thread->place = queue->waiters->len;
	thread->first_turn = queue->turn_count;
	g_ptr_array_add(queue->waiters, thread);
}

static bool is_unseen(const struct vp_vcpu_states *states, enum vp_vcpu_state state, uint64_t from,
		      uint64_t until)
{
	return (states->setup.recorded->some_cpus && state >= VP_VCPU_WAITING) ||
	       vp_gaps_between(states->setup.gaps, from, until);
}

/* Visits the time since the thread's last period as `state`, behind the next `turn_count` turns. */
static void visit(struct vp_vcpu_states *states, struct vp_thread_state *thread,
		  enum vp_vcpu_state state, uint64_t time, guint turn_count)
{
	const struct vp_run_queue *queue = thread->queue;
	const struct vp_state_period period = {
		.thread = thread,
		.span = { thread->since, MAX(time, thread->since) },
		.state = state,
		.turns = turn_count ? queue->turns + thread->first_turn : NULL,
		.turn_count = turn_count,
		.last_key = queue ? key_of(states, queue->current) : VP_KEY_UNKNOWN,
		.is_preempted = thread->is_preempted,
	};
	thread->since = period.span.until;
	thread->first_turn += turn_count;
	states->setup.visit(&period, states->setup.context);
}

/* Visits a waiter's time up to the last switch of its CPU. Where records are missing, the thread
 * may have run, so from that turn on its state is unknown. */
static void catch_up(struct vp_vcpu_states *states, struct vp_thread_state *thread)
{
	const struct vp_run_queue *queue = thread->queue;
	if (!queue || thread->first_turn == queue->turn_count)
		return;
	const struct vp_turn *turns = queue->turns + thread->first_turn;
	guint count = queue->turn_count - thread->first_turn, seen = count;
	while (seen && is_unseen(states, VP_VCPU_WAITING, thread->since, turns[seen - 1].until))
		seen--;
	if (seen)
		visit(states, thread, VP_VCPU_WAITING, turns[seen - 1].until, seen);
	if (seen == count)
		return;
	visit(states, thread, VP_VCPU_UNKNOWN, turns[seen].until, 0);
	enter(thread, VP_VCPU_UNKNOWN);
}

/* The thread must have caught up. */
static void end_period(struct vp_vcpu_states *states, struct vp_thread_state *thread,
		       enum vp_vcpu_state state, uint64_t time)
{
	visit(states, thread,
	      is_unseen(states, state, thread->since, time) ? VP_VCPU_UNKNOWN : state, time, 0);
}

/* Takes an event that the thread itself causes, and that shows it to have been in `before`. */
static void run(struct vp_vcpu_states *states, struct vp_thread_state *thread,
		enum vp_vcpu_state before, enum vp_vcpu_state after, uint64_t time)
{
	catch_up(states, thread);
	bool was_off_cpu = thread->state == VP_VCPU_WAITING || thread->state == VP_VCPU_ASLEEP;
	end_period(states, thread, was_off_cpu ? VP_VCPU_UNKNOWN : before, time);
	enter(thread, after);
}

static void get_cpu(struct vp_vcpu_states *states, uint32_t tid, uint64_t time)
{
	const struct vp_recorded *recorded = states->setup.recorded;
	struct vp_thread_state *thread = vp_vcpu_states_thread(states, tid);
	if (!thread || thread->state == VP_VCPU_HOST || thread->state == VP_VCPU_GUEST)
		return;
	catch_up(states, thread);
	enum vp_vcpu_state before = thread->state;
	if (before == VP_VCPU_UNKNOWN && recorded->wakeups && recorded->all_cpus)
		before = VP_VCPU_WAITING;
	else if (before == VP_VCPU_UNKNOWN && !thread->since)
		before = VP_VCPU_ASLEEP;
	end_period(states, thread, before, time);
	enter(thread, VP_VCPU_HOST);
}

static void log_turn(struct vp_vcpu_states *states, struct vp_run_queue *queue, uint64_t until)
{
	if (!queue->turns)
		queue->turns = g_new(struct vp_turn, MAX_TURNS);
	queue->turns[queue->turn_count++] =
		(struct vp_turn){ until, key_of(states, queue->current) };
	if (queue->turn_count < MAX_TURNS)
		return;
	/* A waiter that leaves is replaced by the last one, so this goes backwards. */
	for (guint i = queue->waiters->len; i--;) {
		struct vp_thread_state *waiter = queue->waiters->pdata[i];
		catch_up(states, waiter);
		waiter->first_turn = 0;
	}
	queue->turn_count = 0;
}

static void change_current(struct vp_vcpu_states *states, struct vp_run_queue *queue, uint32_t tid,
			   uint64_t time)
{
	get_cpu(states, tid, time);
	if (queue->current != tid && queue->waiters->len)
		log_turn(states, queue, time);
	queue->current = tid;
}

static void on_switch_out(struct vp_vcpu_states *states, const struct vp_host_switch *sw)
{
	struct vp_thread_state *thread = vp_vcpu_states_thread(states, sw->tid);
	struct vp_run_queue *queue = sw->other_tid != VP_NO_TID ? queue_of(states, sw->cpu) : NULL;
	/* Switch records go on after the tracepoints have ended, and the last exit is then missing.
	 */
	if (thread)
		run(states, thread, thread->state == VP_VCPU_GUEST ? VP_VCPU_GUEST : VP_VCPU_HOST,
		    VP_VCPU_ASLEEP, sw->time);
	if (queue) {
		/* A thread that has ended has no tid left for its last switch. */
		queue->current = sw->tid != VP_NO_TID ? sw->tid : queue->current;
		change_current(states, queue, sw->other_tid, sw->time);
	}
	if (thread && sw->is_preempted) {
		start_waiting(thread, queue);
		thread->is_preempted = true;
	}
}

void vp_vcpu_states_switch(struct vp_vcpu_states *states, const struct vp_host_switch *sw)
{
	if (sw->is_out)
		on_switch_out(states, sw);
	else if (sw->other_tid == VP_NO_TID)
		get_cpu(states, sw->tid, sw->time);
	else
		change_current(states, queue_of(states, sw->cpu), sw->tid, sw->time);
}

static void on_wakeup(struct vp_vcpu_states *states, const struct vp_event *event)
{
	struct vp_thread_state *woken = vp_vcpu_states_thread(states, event->wakeup.tid);
	if (!woken || !states->setup.recorded->wakeups || !states->setup.recorded->switches)
		return;
	catch_up(states, woken);
	/* A thread that has not left its CPU yet can be woken too. */
	if (woken->state != VP_VCPU_ASLEEP && woken->state != VP_VCPU_UNKNOWN)
		return;
	end_period(states, woken, VP_VCPU_ASLEEP, event->time);
	start_waiting(woken, queue_of(states, event->wakeup.cpu));
}

/* A thread with a CPU to itself may never be switched, so a sample can be its only sign. */
static void on_sample(struct vp_vcpu_states *states, struct vp_thread_state *thread,
		      const struct vp_event *sample)
{
	const struct vp_recorded *recorded = states->setup.recorded;
	catch_up(states, thread);
	if (thread->state != VP_VCPU_UNKNOWN)
		return;
	enum vp_vcpu_state state =
		sample->in_guest && recorded->exits &&
				vp_tid_filter_passes(recorded->filter, thread->tid)
			? VP_VCPU_GUEST
			: VP_VCPU_HOST;
	run(states, thread, state, state, sample->time);
}

void vp_vcpu_states_feed(struct vp_vcpu_states *states, struct vp_thread_state *thread,
			 const struct vp_event *event)
{
	bool has_exits = thread && states->setup.recorded->exits;
	if (event->kind == VP_EVENT_EXIT && has_exits)
		run(states, thread, VP_VCPU_GUEST, VP_VCPU_HOST, event->time);
	else if (event->kind == VP_EVENT_ENTRY && has_exits)
		run(states, thread, VP_VCPU_HOST, VP_VCPU_GUEST, event->time);
	else if (event->kind == VP_EVENT_WAKEUP)
		on_wakeup(states, event);
	else if (event->kind == VP_EVENT_SAMPLE && event->samples_cpu && thread)
		on_sample(states, thread, event);
}

void vp_vcpu_states_flush_thread(struct vp_vcpu_states *states, struct vp_thread_state *thread,
				 uint64_t time)
{
	catch_up(states, thread);
	bool never_ran = thread->state == VP_VCPU_UNKNOWN && !thread->since &&
			 states->setup.recorded->all_cpus;
	end_period(states, thread, never_ran ? VP_VCPU_ASLEEP : thread->state, time);
}

void vp_vcpu_states_flush(struct vp_vcpu_states *states, uint64_t time)
{
	g_autoptr(GList) threads = g_hash_table_get_values(states->threads);
	for (const GList *link = threads; link; link = link->next)
		vp_vcpu_states_flush_thread(states, link->data, time);
}
