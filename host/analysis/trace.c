#include "host/analysis/trace.h"

#include "host/analysis/exit_table.h"
#include "host/analysis/parties.h"
#include "host/analysis/wait_sums.h"
#include "host/base/tid_filter.h"

/* Most threads are no vCPUs, so one that has not been seen in a guest gets only a small table. */
#define MAX_OTHERS_OF_THREAD 256

/* The sums of one thread. Its key is its index in the trace. */
struct traced {
	const struct vp_thread *thread; /* NULL while only its tid is known */
	uint64_t ns[VP_VCPU_STATES], polling_ns, preempted_by_idle_ns;
	struct vp_wait_sums *waits; /* its own, and its VM's once it has been seen in the guest */
	bool has_exited;
	struct vp_open_exit exit;
	uint64_t (*slices)[VP_VCPU_STATES]; /* NULL without a timeline */
	struct vp_wait_sums own_waits;
};

struct held_switch {
	struct vp_host_switch sw;
	const struct vp_thread *thread;
};

struct vp_trace {
	struct vp_trace_setup setup;
	struct vp_vcpu_states *states;
	struct vp_exit_table *exits;
	GPtrArray *traced;
	GHashTable *waits_by_vm;

	/* The window runs from the first sample to the last, but perf records switches before and
	 * after. So a switch is held until a later sample or the end shows where it lies. */
	struct vp_span window;
	bool knows_start, has_switch;
	GArray *held;
	bool had_all_cpus; /* as the recording seemed at its first switch */
};

static void free_traced(void *pointer)
{
	struct traced *traced = pointer;
	if (!traced)
		return;
	vp_wait_sums_clear(&traced->own_waits);
	g_free(traced->slices);
	g_free(traced);
}

static void free_waits(void *waits)
{
	vp_wait_sums_clear(waits);
	g_free(waits);
}

static bool is_in_timeline(const struct vp_times *timeline, uint32_t tid)
{
	const struct vp_thread_account *account =
		timeline ? vp_accounting_thread(timeline->accounting, tid) : NULL;
	while (account && !account->is_vcpu)
		account = account->earlier;
	return account;
}

static void adopt(struct vp_thread_state *state, void *context)
{
	struct vp_trace *trace = context;
	struct traced *traced = g_new0(struct traced, 1);
	traced->own_waits.limit = MAX_OTHERS_OF_THREAD;
	traced->waits = &traced->own_waits;
	if (is_in_timeline(trace->setup.timeline, state->tid))
		traced->slices = g_malloc0_n(VP_SLICES, sizeof(*traced->slices));
	state->owner = traced;
	state->key = trace->traced->len;
	g_ptr_array_add(trace->traced, traced);
}

/* Returns the sums of the thread that has the tid now. The kernel reuses tids. */
static struct traced *bind_thread(struct vp_trace *trace, struct vp_thread_state *state,
				  const struct vp_thread *thread)
{
	struct traced *traced = state->owner;
	if (!thread || traced->thread == thread)
		return traced;
	if (traced->thread)
		adopt(state, trace);
	traced = state->owner;
	traced->thread = thread;
	return traced;
}

/* `span` is the part of the wait that counts. `selection` is NULL if all of that is selected. */
static void add_wait(struct traced *traced, const struct vp_state_period *wait, struct vp_span span,
		     const struct vp_selection *selection)
{
	struct vp_wait_sums *sums = traced->waits;
	const struct vp_turn *turn = wait->turns, last = { span.until, wait->last_key };
	uint64_t behind_idle = 0;
	for (size_t left = wait->turn_count; span.from < span.until; left--) {
		const struct vp_turn next = left ? *turn++ : last;
		const struct vp_span part = { span.from, CLAMP(next.until, span.from, span.until) };
		uint64_t ns =
			selection ? vp_selection_overlap(selection, part) : part.until - part.from;
		vp_wait_sums_add(sums, next.key, ns);
		behind_idle += next.key == VP_KEY_IDLE ? ns : 0;
		span.from = part.until;
	}
	traced->preempted_by_idle_ns += wait->is_preempted ? behind_idle : 0;
}

static void add_to_slices(const struct vp_trace *trace, struct traced *traced,
			  enum vp_vcpu_state state, struct vp_span span)
{
	const struct vp_times *timeline = trace->setup.timeline;
	unsigned last = vp_times_slice_at(timeline, span.until);
	for (unsigned i = vp_times_slice_at(timeline, span.from); i <= last; i++) {
		struct vp_span part = vp_times_slice(timeline, i);
		vp_span_narrow(&part, span);
		traced->slices[i][state] += vp_selection_overlap(trace->setup.selection, part);
	}
}

static void add_period(const struct vp_trace *trace, struct traced *traced,
		       const struct vp_state_period *period)
{
	const struct vp_selection *selection = trace->setup.selection;
	struct vp_span span = period->span;
	vp_span_narrow(&span, trace->window);
	vp_span_narrow(&span, traced->thread ? traced->thread->life : VP_ALWAYS);
	uint64_t ns = vp_selection_overlap(selection, span);
	if (!ns)
		return;
	traced->ns[period->state] += ns;
	traced->polling_ns += traced->exit.is_polling ? ns : 0;
	if (period->state == VP_VCPU_WAITING)
		add_wait(traced, period, span, ns < span.until - span.from ? selection : NULL);
	if (traced->slices)
		add_to_slices(trace, traced, period->state, span);
}

static void on_period(const struct vp_state_period *period, void *context)
{
	struct vp_trace *trace = context;
	struct vp_thread_state *state = period->thread;
	struct traced *traced = state->owner;
	vp_open_exit_add(&traced->exit, period->state, period->span);
	if (!trace->setup.threads || period->state == VP_VCPU_UNKNOWN)
		return;
	if (!traced->thread)
		traced->thread =
			vp_thread_table_find(trace->setup.threads, state->tid, period->span.from);
	add_period(trace, traced, period);
	if (!traced->thread || period->span.until <= traced->thread->life.until)
		return;
	struct traced *next = bind_thread(
		trace, state,
		vp_thread_table_find(trace->setup.threads, state->tid, period->span.until));
	if (next != traced)
		add_period(trace, next, period);
}

struct vp_trace *vp_trace_new(const struct vp_trace_setup *setup)
{
	struct vp_trace *trace = g_new(struct vp_trace, 1);
	*trace = (struct vp_trace){
		.setup = *setup,
		.states = vp_vcpu_states_new(&(struct vp_vcpu_states_setup){
			setup->recorded, setup->gaps, adopt, on_period, trace }),
		.exits = vp_exit_table_new(setup->recorded, setup->gaps),
		.traced = g_ptr_array_new_with_free_func(free_traced),
		.waits_by_vm = g_hash_table_new_full(NULL, NULL, NULL, free_waits),
		.window = setup->window.until ? setup->window : VP_ALWAYS,
		.knows_start = setup->window.until,
		.held = g_array_new(FALSE, FALSE, sizeof(struct held_switch)),
	};
	g_ptr_array_set_size(trace->traced, VP_FIRST_KEY);
	return trace;
}

void vp_trace_free(struct vp_trace *trace)
{
	if (!trace)
		return;
	g_array_unref(trace->held);
	g_hash_table_unref(trace->waits_by_vm);
	g_ptr_array_unref(trace->traced);
	vp_exit_table_free(trace->exits);
	vp_vcpu_states_free(trace->states);
	g_free(trace);
}

/* Returns the sums of an event's own thread. A former thread with its tid first gets its time. */
static struct traced *traced_at(struct vp_trace *trace, struct vp_thread_state *state,
				const struct vp_thread *thread, uint64_t time)
{
	struct traced *traced = state->owner;
	if (!thread || traced->thread == thread)
		return traced;
	if (traced->thread)
		vp_vcpu_states_flush_thread(trace->states, state, time);
	return bind_thread(trace, state, thread);
}

static void on_switch(struct vp_trace *trace, const struct held_switch *held)
{
	struct vp_thread_state *state = vp_vcpu_states_thread(trace->states, held->sw.tid);
	vp_vcpu_states_switch(trace->states, &held->sw);
	if (state)
		traced_at(trace, state, held->thread, held->sw.time);
}

static void release_switches(struct vp_trace *trace)
{
	for (guint i = 0; i < trace->held->len; i++)
		on_switch(trace, &g_array_index(trace->held, struct held_switch, i));
	g_array_set_size(trace->held, 0);
}

static void take_switch(struct vp_trace *trace, const struct vp_event *event)
{
	const struct vp_recorded *recorded = trace->setup.recorded;
	const struct held_switch held = {
		{ event->time, event->cpu, event->tid, event->context_switch.other_tid,
		  event->kind == VP_EVENT_SWITCH_OUT, event->context_switch.is_preempted },
		event->thread
	};
	trace->had_all_cpus = trace->has_switch ? trace->had_all_cpus : recorded->all_cpus;
	trace->has_switch = true;
	/* Without tracepoints, the window ends with the last switch. */
	if (trace->setup.threads && (!trace->knows_start || recorded->has_tracepoints))
		g_array_append_val(trace->held, held);
	else
		on_switch(trace, &held);
}

/* A VM's vCPUs mostly wait behind the same threads, so they share one table. */
static void share_waits(struct vp_trace *trace, struct traced *traced, uint32_t vm_pid)
{
	traced->waits = g_hash_table_lookup(trace->waits_by_vm, GUINT_TO_POINTER(vm_pid));
	if (traced->waits)
		return;
	traced->waits = g_new0(struct vp_wait_sums, 1);
	g_hash_table_insert(trace->waits_by_vm, GUINT_TO_POINTER(vm_pid), traced->waits);
}

static void count_exit(struct vp_trace *trace, struct traced *traced, const struct vp_event *exit)
{
	const struct vp_trace_setup *setup = &trace->setup;
	traced->has_exited = true;
	if (setup->selection && !vp_selection_has_time(setup->selection, exit->time)) {
		vp_exit_table_open(trace->exits, &traced->exit, exit, NULL);
		return;
	}
	const struct vp_site site = setup->site_of(exit, setup->context);
	vp_exit_table_open(trace->exits, &traced->exit, exit, &site);
}

void vp_trace_feed(struct vp_trace *trace, const struct vp_event *event)
{
	if (VP_EVENTS(event->kind) & VP_EVENTS_SWITCHES) {
		take_switch(trace, event);
		return;
	}
	if (!trace->knows_start && event->time) {
		trace->knows_start = true;
		trace->window.from = event->time;
	}
	if (trace->held->len && trace->knows_start)
		release_switches(trace);
	if (event->is_guest_stack)
		return;
	struct vp_thread_state *state = vp_vcpu_states_thread(trace->states, event->tid);
	vp_vcpu_states_feed(trace->states, state, event);
	if (!state)
		return;
	struct traced *traced = traced_at(trace, state, event->thread, event->time);
	if (traced->waits == &traced->own_waits &&
	    (event->kind == VP_EVENT_EXIT || event->in_guest))
		share_waits(trace, traced, event->vm_pid);
	if (event->kind == VP_EVENT_EXIT)
		count_exit(trace, traced, event);
	else
		vp_exit_table_feed(trace->exits, &traced->exit, event);
}

bool vp_trace_was_misled(const struct vp_trace *trace, struct vp_span window)
{
	return vp_gaps_between(trace->setup.gaps, 0, VP_FOREVER) ||
	       (trace->has_switch && trace->had_all_cpus != trace->setup.recorded->all_cpus) ||
	       (trace->knows_start && trace->window.from != window.from);
}

struct vp_exits *vp_trace_finish_exits(struct vp_trace *trace)
{
	return vp_exit_table_finish(trace->exits);
}

/* `parties` holds each key's. */
static void add_waits(struct vp_vm_times *vm, const struct vp_wait_sums *waits,
		      const GPtrArray *parties)
{
	for (uint32_t i = 0; waits && i < waits->size; i++) {
		if (!waits->slots[i].ns)
			continue;
		void *party = parties->pdata[waits->slots[i].key];
		uint64_t *sum = g_hash_table_lookup(vm->behind, party);
		if (!sum) {
			sum = g_new0(uint64_t, 1);
			g_hash_table_insert(vm->behind, party, sum);
		}
		*sum += waits->slots[i].ns;
	}
}

/* A thread has several sums only if the records contradict each other about whose a tid is. */
static void add_traced(struct vp_vm_times *vm, struct vp_vcpu_times *vcpu,
		       const struct traced *traced, unsigned slice_count)
{
	for (unsigned state = 0; state < VP_VCPU_STATES; state++) {
		vcpu->ns[state] += traced->ns[state];
		for (unsigned i = 0; traced->slices && i < slice_count; i++)
			vcpu->slices[i][state] += traced->slices[i][state];
	}
	vm->halt_polling_ns.value += traced->polling_ns;
	vm->preempted_by_idle_ns += traced->preempted_by_idle_ns;
	vcpu->has_exited |= traced->has_exited;
}

static void give_states(const struct vp_trace *trace, struct vp_times *times)
{
	g_autoptr(GHashTable) vcpus = g_hash_table_new(NULL, NULL);
	g_autoptr(GPtrArray) parties = g_ptr_array_new();
	VP_EACH(struct vp_vm_times, vm, times->vms) {
		vm->behind = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus)
			g_hash_table_insert(vcpus, (void *)vcpu->thread, vcpu);
	}
	for (guint key = 0; key < trace->traced->len; key++) {
		const struct traced *traced = trace->traced->pdata[key];
		const struct vp_thread_account *account = vp_thread_accounts_of(
			&times->accounting->threads, traced ? traced->thread : NULL);
		g_ptr_array_add(parties,
				(void *)(account ? account->party
						 : vp_party_of_nobody(key == VP_KEY_IDLE)));
	}
	for (guint key = VP_FIRST_KEY; key < trace->traced->len; key++) {
		const struct traced *traced = trace->traced->pdata[key];
		struct vp_vcpu_times *vcpu = g_hash_table_lookup(
			vcpus, vp_thread_accounts_of(&times->accounting->threads, traced->thread));
		if (!vcpu)
			continue;
		struct vp_vm_times *vm = vp_times_find(times, vcpu->thread->pid);
		add_traced(vm, vcpu, traced, times->slice_count);
		add_waits(vm, &traced->own_waits, parties);
	}
	VP_EACH(struct vp_vm_times, vm, times->vms)
		add_waits(vm,
			  g_hash_table_lookup(trace->waits_by_vm, GUINT_TO_POINTER(vm->vm->pid)),
			  parties);
}

static void describe_vm(const struct vp_recorded *recorded, const struct vp_times *times,
			struct vp_vm_times *vm)
{
	bool passes_filter = true, shows_guest = recorded->exits;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus) {
		passes_filter &= vp_tid_filter_passes(recorded->filter, vcpu->thread->tid);
		/* Without any exit, only the samples show that it is in the guest. */
		shows_guest &= vcpu->has_exited || !vcpu->thread->in_guest.samples;
	}
	vm->is_traced = recorded->has_exit_events && !recorded->only_some_exits && passes_filter &&
			!recorded->some_cpus && !times->accounting->samples_some_cpus;
	vm->exits.is_known = vm->is_traced;
	if (!vm->behind)
		return;
	vm->source = recorded->wakeups && recorded->all_cpus ? VP_TIMES_TRACE : VP_TIMES_SWITCHES;
	vm->halt_polling_ns.is_known = recorded->exits && passes_filter;
	vm->has_guest_time = shows_guest && passes_filter;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus)
		vcpu->thread->ran_ns = (struct vp_figure){ true, vcpu->ns[VP_VCPU_GUEST] +
									 vcpu->ns[VP_VCPU_HOST] };
}

static bool add_if_selected(struct vp_exit_row *row, void *context)
{
	struct vp_times *times = context;
	struct vp_vm_times *vm = vp_times_find(times, row->machine_pid);
	if (!vm)
		return false;
	row->vm = vp_exits_keep_text(times->exits, vm->vm->name);
	vm->exits.value += vm->is_traced ? row->count : 0;
	vm->profiler_exits += vm->is_traced && row->by_profiler ? row->count : 0;
	return true;
}

/* A vCPU without any event slept all the time, if all CPUs were recorded. */
static void follow_quiet_vcpus(struct vp_trace *trace, const struct vp_times *times)
{
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
			vp_vcpu_states_thread(trace->states, vcpu->thread->tid);
}

void vp_trace_finish(struct vp_trace *trace, struct vp_times *times)
{
	const struct vp_recorded *recorded = trace->setup.recorded;
	if (!trace->has_switch && !recorded->has_tracepoints)
		return;
	trace->window = times->accounting->window;
	release_switches(trace);
	follow_quiet_vcpus(trace, times);
	vp_vcpu_states_flush(trace->states, times->extent.until);
	times->has_only_some_cpus = recorded->some_cpus;
	if (recorded->switches && !recorded->some_cpus)
		give_states(trace, times);
	VP_EACH(struct vp_vm_times, vm, times->vms)
		describe_vm(recorded, times, vm);
	if (!recorded->has_exit_events)
		return;
	times->exits = vp_trace_finish_exits(trace);
	vp_exits_retain(times->exits, add_if_selected, times);
}
