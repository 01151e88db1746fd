#include "host/analysis/vcpu_states.h"

struct cpu {
	uint32_t current;
	GPtrArray *waiters;
};

struct thread {
	void *vcpu;
	enum vp_vcpu_state state;
	uint64_t since;
	struct cpu *queued_on; /* while it waits */
	bool is_preempted;
};

struct vp_vcpu_states {
	const struct vp_recorded *recorded;
	const struct vp_gaps *gaps;
	vp_interval_fn visit;
	void *context;
	GHashTable *threads, *cpus;
};

static void free_cpu(void *cpu)
{
	g_ptr_array_unref(((struct cpu *)cpu)->waiters);
	g_free(cpu);
}

struct vp_vcpu_states *vp_vcpu_states_new(const struct vp_recorded *recorded,
					  const struct vp_gaps *gaps, vp_interval_fn visit,
					  void *context)
{
	const struct vp_vcpu_states states = {
		recorded,
		gaps,
		visit,
		context,
		g_hash_table_new_full(NULL, NULL, NULL, g_free),
		g_hash_table_new_full(NULL, NULL, NULL, free_cpu),
	};
	return g_memdup2(&states, sizeof(states));
}

void vp_vcpu_states_free(struct vp_vcpu_states *states)
{
	if (!states)
		return;
	g_hash_table_unref(states->threads);
	g_hash_table_unref(states->cpus);
	g_free(states);
}

static struct thread *thread_of(const struct vp_vcpu_states *states, uint32_t tid)
{
	return g_hash_table_lookup(states->threads, GUINT_TO_POINTER(tid));
}

void vp_vcpu_states_add(struct vp_vcpu_states *states, uint32_t tid, void *vcpu)
{
	const struct thread thread = { .vcpu = vcpu, .state = VP_VCPU_UNKNOWN };
	if (!thread_of(states, tid))
		g_hash_table_insert(states->threads, GUINT_TO_POINTER(tid),
				    g_memdup2(&thread, sizeof(thread)));
}

void *vp_vcpu_states_find(const struct vp_vcpu_states *states, uint32_t tid)
{
	const struct thread *thread = thread_of(states, tid);
	return thread ? thread->vcpu : NULL;
}

static struct cpu *cpu_of(struct vp_vcpu_states *states, uint32_t number)
{
	struct cpu *cpu = g_hash_table_lookup(states->cpus, GUINT_TO_POINTER(number));
	if (!cpu) {
		cpu = g_new(struct cpu, 1);
		*cpu = (struct cpu){ VP_NO_TID, g_ptr_array_new() };
		g_hash_table_insert(states->cpus, GUINT_TO_POINTER(number), cpu);
	}
	return cpu;
}

/* Visits the time since the thread's last event as `state`, or as unknown if records are missing
 * there, and returns which. */
static enum vp_vcpu_state end_interval(const struct vp_vcpu_states *states, struct thread *thread,
				       enum vp_vcpu_state state, uint64_t time)
{
	bool is_unseen = vp_gaps_between(states->gaps, thread->since, time) ||
			 (states->recorded->some_cpus && state >= VP_VCPU_WAITING);
	const struct vp_interval interval = {
		.span = { thread->since, MAX(time, thread->since) },
		.state = is_unseen ? VP_VCPU_UNKNOWN : state,
		.is_preempted = thread->is_preempted,
		.behind = thread->queued_on ? thread->queued_on->current : VP_NO_TID,
		.vcpu = thread->vcpu,
	};
	thread->since = interval.span.until;
	states->visit(&interval, states->context);
	return interval.state;
}

static void enter(struct thread *thread, enum vp_vcpu_state state, struct cpu *queue)
{
	if (thread->queued_on)
		g_ptr_array_remove_fast(thread->queued_on->waiters, thread);
	if (queue)
		g_ptr_array_add(queue->waiters, thread);
	thread->queued_on = queue;
	thread->state = state;
	thread->is_preempted = false;
}

static bool is_off_cpu(const struct thread *thread)
{
	return thread->state == VP_VCPU_WAITING || thread->state == VP_VCPU_ASLEEP;
}

/* For an event that the thread itself causes, and that shows it to have been in `before`. */
static void run(const struct vp_vcpu_states *states, struct thread *thread,
		enum vp_vcpu_state before, enum vp_vcpu_state after, uint64_t time)
{
	end_interval(states, thread, is_off_cpu(thread) ? VP_VCPU_UNKNOWN : before, time);
	enter(thread, after, NULL);
}

static void get_cpu(const struct vp_vcpu_states *states, struct thread *thread, uint64_t time)
{
	if (!thread || thread->state == VP_VCPU_HOST || thread->state == VP_VCPU_GUEST)
		return;
	enum vp_vcpu_state before = thread->state;
	if (before == VP_VCPU_UNKNOWN && states->recorded->wakeups && states->recorded->all_cpus)
		before = VP_VCPU_WAITING;
	else if (before == VP_VCPU_UNKNOWN && !thread->since)
		before = VP_VCPU_ASLEEP;
	end_interval(states, thread, before, time);
	enter(thread, VP_VCPU_HOST, NULL);
}

/* A waiting vCPU is on a CPU's run queue, so whoever runs there keeps it waiting. */
static void change_current(const struct vp_vcpu_states *states, struct cpu *cpu, uint32_t tid,
			   uint64_t time)
{
	get_cpu(states, thread_of(states, tid), time);
	for (guint i = cpu->waiters->len; cpu->current != tid && i--;) {
		struct thread *waiter = cpu->waiters->pdata[i];
		if (end_interval(states, waiter, VP_VCPU_WAITING, time) == VP_VCPU_UNKNOWN)
			enter(waiter, VP_VCPU_UNKNOWN, NULL);
	}
	cpu->current = tid;
}

static void on_switch_out(struct vp_vcpu_states *states, struct thread *thread,
			  const struct vp_host_event *e)
{
	struct cpu *cpu = cpu_of(states, e->cpu);
	/* Switch records go on after the tracepoints have ended, and the last exit is then missing.
	 */
	if (thread)
		run(states, thread, thread->state == VP_VCPU_GUEST ? VP_VCPU_GUEST : VP_VCPU_HOST,
		    VP_VCPU_ASLEEP, e->time);
	if (e->next_tid != VP_NO_TID) {
		/* A thread that has ended has no tid left for its last switch. */
		cpu->current = e->tid != VP_NO_TID ? e->tid : cpu->current;
		change_current(states, cpu, e->next_tid, e->time);
	}
	if (thread && e->is_preempted) {
		enter(thread, VP_VCPU_WAITING, e->next_tid != VP_NO_TID ? cpu : NULL);
		thread->is_preempted = true;
	}
}

static void on_wakeup(struct vp_vcpu_states *states, const struct vp_host_event *e)
{
	struct thread *woken = thread_of(states, (uint32_t)e->fields.number);
	/* A thread that has not left its CPU yet can be woken too. */
	if (!woken || !states->recorded->wakeups || !states->recorded->switches ||
	    (woken->state != VP_VCPU_ASLEEP && woken->state != VP_VCPU_UNKNOWN))
		return;
	end_interval(states, woken, VP_VCPU_ASLEEP, e->time);
	enter(woken, VP_VCPU_WAITING, cpu_of(states, e->fields.cpu));
}

void vp_vcpu_states_feed(struct vp_vcpu_states *states, const struct vp_host_event *e)
{
	struct thread *thread = thread_of(states, e->tid);
	if (e->kind == VP_EVENT_SWITCH_OUT) {
		on_switch_out(states, thread, e);
	} else if (e->kind == VP_EVENT_SWITCH_IN && e->next_tid == VP_NO_TID) {
		get_cpu(states, thread, e->time);
	} else if (e->kind == VP_EVENT_SWITCH_IN) {
		change_current(states, cpu_of(states, e->cpu), e->tid, e->time);
	} else if (e->kind == VP_EVENT_SAMPLE) {
		/* A thread with a CPU to itself may never be switched. */
		enum vp_vcpu_state state =
			e->in_guest && states->recorded->exits ? VP_VCPU_GUEST : VP_VCPU_HOST;
		if (thread && thread->state == VP_VCPU_UNKNOWN)
			run(states, thread, state, state, e->time);
	} else if (e->tracepoint == VP_KVM_WAKEUP) {
		on_wakeup(states, e);
	} else if (thread && states->recorded->exits && e->tracepoint == VP_KVM_EXIT) {
		run(states, thread, VP_VCPU_GUEST, VP_VCPU_HOST, e->time);
	} else if (thread && states->recorded->exits && e->tracepoint == VP_KVM_ENTRY) {
		run(states, thread, VP_VCPU_HOST, VP_VCPU_GUEST, e->time);
	}
}

void vp_vcpu_states_flush(struct vp_vcpu_states *states, uint64_t time)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, states->threads);
	for (struct thread *thread; g_hash_table_iter_next(&each, NULL, (void **)&thread);) {
		bool never_ran = thread->state == VP_VCPU_UNKNOWN && !thread->since &&
				 states->recorded->all_cpus;
		end_interval(states, thread, never_ran ? VP_VCPU_ASLEEP : thread->state, time);
	}
}
