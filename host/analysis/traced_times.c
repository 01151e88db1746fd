#include "host/analysis/traced_times.h"

#include "host/analysis/exit_table.h"
#include "host/analysis/parties.h"
#include "host/base/tid_filter.h"
#include "host/perfdata/rounds.h"
#include "host/profile/output.h"
#include "host/profile/sites.h"

/* A vCPU while the profile is read. */
struct vcpu {
	struct vp_vcpu_times *times;
	struct vp_vm_times *vm;
	struct vp_open_exit exit;
	bool has_exited;
	bool is_polling;       /* it has halted, and has not left its CPU since */
	bool has_sample;       /* in this round */
	struct vcpu *namesake; /* another vCPU that had its tid at another time */
};

struct pass {
	struct vp_times *times;
	const struct vp_selection *selection;
	struct vp_reader *reader;
	struct vp_rounds rounds;
	struct vp_host_events *events;
	struct vp_vcpu_states *states;
	GPtrArray *vcpus;
	struct vp_exit_table *exits;
	struct vp_sites *context; /* may be NULL */
};

static void clear_pass(struct pass *pass)
{
	vp_exit_table_free(pass->exits);
	vp_sites_free(pass->context);
	vp_vcpu_states_free(pass->states);
	vp_host_events_free(pass->events);
	g_ptr_array_unref(pass->vcpus);
	vp_reader_free(pass->reader);
}

static void add_wait(const struct pass *pass, struct vp_vm_times *vm,
		     const struct vp_interval *interval, uint64_t ns)
{
	const struct vp_party *party =
		vp_party_at(pass->times->accounting, interval->behind, interval->span.from);
	uint64_t *sum = g_hash_table_lookup(vm->behind, party);
	if (!sum) {
		sum = g_new0(uint64_t, 1);
		g_hash_table_insert(vm->behind, (void *)party, sum);
	}
	*sum += ns;
	vm->preempted_by_idle_ns += interval->is_preempted && !interval->behind ? ns : 0;
}

static void add_interval(const struct pass *pass, struct vcpu *vcpu,
			 const struct vp_interval *interval)
{
	const struct vp_times *times = pass->times;
	vp_open_exit_add(&vcpu->exit, interval);
	struct vp_span span = interval->span;
	vp_span_narrow(&span, times->extent);
	vp_span_narrow(&span, vcpu->times->thread->life);
	uint64_t ns = vp_selection_overlap(pass->selection, span);
	vcpu->is_polling &= interval->state == VP_VCPU_HOST;
	if (!ns || interval->state == VP_VCPU_UNKNOWN)
		return;
	vcpu->times->ns[interval->state] += ns;
	vcpu->vm->halt_polling_ns.value += vcpu->is_polling ? ns : 0;
	if (interval->state == VP_VCPU_WAITING)
		add_wait(pass, vcpu->vm, interval, ns);
	for (unsigned i = vp_times_slice_at(times, span.from);
	     i <= vp_times_slice_at(times, span.until); i++) {
		struct vp_span part = vp_times_slice(times, i);
		vp_span_narrow(&part, span);
		vcpu->times->slices[i][interval->state] +=
			vp_selection_overlap(pass->selection, part);
	}
}

static void on_interval(const struct vp_interval *interval, void *pass)
{
	for (struct vcpu *vcpu = interval->vcpu; vcpu; vcpu = vcpu->namesake)
		add_interval(pass, vcpu, interval);
}

static void count_exit(struct pass *pass, struct vcpu *vcpu, const struct vp_host_event *exit)
{
	uint64_t since;
	const struct vp_site *found =
		pass->context ? vp_sites_at(pass->context, exit->tid, exit->time, &since) : NULL;
	const struct vp_site site = found && !g_strcmp0(found->reason, exit->reason)
					    ? *found
					    : (struct vp_site){ .in_kernel = exit->ip >> 63 };
	const struct vp_exit_key key = { .vm = vcpu->vm->vm->name,
					 .machine_pid = vcpu->vm->vm->pid,
					 .reason = exit->reason,
					 .function = site.function,
					 .process = site.process,
					 .in_kernel = site.in_kernel,
					 .by_profiler = exit->by_profiler };
	vp_exit_table_feed(pass->exits, &vcpu->exit, exit,
			   vp_selection_has_time(pass->selection, exit->time) ? &key : NULL);
	vcpu->has_exited = true;
	vcpu->is_polling = vp_reason_is_halt(exit->reason);
}

static void on_event(const struct vp_host_event *event, void *context)
{
	struct pass *pass = context;
	vp_vcpu_states_feed(pass->states, event);
	struct vcpu *vcpu = event->kind == VP_EVENT_TRACEPOINT
				    ? vp_vcpu_states_find(pass->states, event->tid)
				    : NULL;
	/* Its tid may have gone to another thread. */
	while (vcpu && !vp_span_has(vcpu->times->thread->life, event->time))
		vcpu = vcpu->namesake;
	if (!vcpu)
		return;
	if (event->tracepoint == VP_KVM_EXIT)
		count_exit(pass, vcpu, event);
	else
		vp_exit_table_feed(pass->exits, &vcpu->exit, event, NULL);
	vcpu->is_polling &= event->tracepoint != VP_KVM_WFX || !event->fields.number;
}

/* One sample in a round is enough to show that a vCPU runs. */
static void note_sample(struct pass *pass, const struct vp_id_owner *owner,
			const struct vp_record *sample)
{
	struct vp_origin origin = vp_record_origin(owner->event, sample);
	uint32_t tid = owner->machine_pid ? owner->tid : origin.tid;
	struct vcpu *vcpu = vp_vcpu_states_find(pass->states, tid);
	if (!vcpu || vcpu->has_sample)
		return;
	vcpu->has_sample = true;
	const char *filter = vp_host_events_recorded(pass->events)->filter;
	vp_host_events_add(pass->events, &(struct vp_host_event){
						 .time = origin.time,
						 .kind = VP_EVENT_SAMPLE,
						 .tid = tid,
						 .in_guest = vp_record_is_guest(sample) &&
							     vp_tid_filter_passes(filter, tid) });
}

static int visit(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct pass *pass = context;
	if (record->type == VP_RECORD_FINISHED_ROUND) {
		vp_rounds_finish(&pass->rounds);
		vp_host_events_deliver(pass->events, pass->rounds.delivered);
		VP_EACH(struct vcpu, vcpu, pass->vcpus)
			vcpu->has_sample = false;
	}
	if (record->type >= VP_RECORD_FIRST_OF_TOOL)
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(vp_reader_header(pass->reader), record);
	bool is_sample = record->type == PERF_RECORD_SAMPLE;
	/* What the injector added for a guest was in none of the host's rings. */
	if (owner->machine_pid && (!is_sample || !g_strcmp0(owner->event->name, VP_STACKS_EVENT)))
		return 0;
	vp_rounds_see(&pass->rounds, vp_record_origin(owner->event, record).time);
	if (is_sample && vp_evsel_samples_cpu(owner->event))
		note_sample(pass, owner, record);
	if (!vp_host_events_take(pass->events, owner, record))
		return vp_reader_damaged(pass->reader, record, err);
	return 0;
}

static void follow_vcpus(struct pass *pass)
{
	VP_EACH(struct vp_vm_times, vm, pass->times->vms) {
		vm->behind = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		VP_EACH(struct vp_vcpu_times, times, vm->vcpus) {
			struct vcpu *vcpu = g_new(struct vcpu, 1);
			*vcpu = (struct vcpu){ .times = times, .vm = vm };
			g_ptr_array_add(pass->vcpus, vcpu);
			struct vcpu *first = vp_vcpu_states_find(pass->states, times->thread->tid);
			if (first) {
				vcpu->namesake = first->namesake;
				first->namesake = vcpu;
			} else {
				vp_vcpu_states_add(pass->states, times->thread->tid, vcpu);
			}
		}
	}
}

static void add_up_exits(struct vp_times *times)
{
	g_autoptr(GHashTable) by_pid = g_hash_table_new(NULL, NULL);
	VP_EACH(struct vp_vm_times, vm, times->vms) {
		vm->exits.is_known = vm->is_traced;
		if (vm->is_traced)
			g_hash_table_insert(by_pid, GUINT_TO_POINTER(vm->vm->pid), vm);
	}
	for (guint i = 0; times->exits && i < times->exits->rows->len; i++) {
		const struct vp_exit_row *row = times->exits->rows->pdata[i];
		struct vp_vm_times *vm =
			g_hash_table_lookup(by_pid, GUINT_TO_POINTER(row->machine_pid));
		if (!vm)
			continue;
		vm->exits.value += row->count;
		vm->profiler_exits += row->by_profiler ? row->count : 0;
	}
}

static void give_to_host(uint64_t ns[VP_VCPU_STATES])
{
	ns[VP_VCPU_HOST] += ns[VP_VCPU_GUEST];
	ns[VP_VCPU_GUEST] = 0;
}

static void keep_states(const struct pass *pass, const struct vp_recorded *recorded,
			struct vp_vm_times *vm, bool passes_filter)
{
	vm->source = recorded->wakeups && recorded->all_cpus ? VP_TIMES_TRACE : VP_TIMES_SWITCHES;
	vm->has_guest_time = vm->halt_polling_ns.is_known = recorded->exits && passes_filter;
	VP_EACH(struct vp_thread_account, thread, vm->vm->vcpus) {
		const struct vcpu *vcpu = vp_vcpu_states_find(pass->states, thread->tid);
		while (vcpu->times->thread != thread)
			vcpu = vcpu->namesake;
		thread->ran_ns = (struct vp_figure){ true, vcpu->times->ns[VP_VCPU_GUEST] +
								   vcpu->times->ns[VP_VCPU_HOST] };
		/* Without any exit, only the samples show that it is in the guest. */
		vm->has_guest_time &= vcpu->has_exited || !thread->in_guest.samples;
	}
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus)
		for (unsigned i = 0; !vm->has_guest_time && i <= pass->times->slice_count; i++)
			give_to_host(i ? vcpu->slices[i - 1] : vcpu->ns);
}

static void keep_results(struct pass *pass)
{
	const struct vp_recorded *recorded = vp_host_events_recorded(pass->events);
	pass->times->has_only_some_cpus = recorded->some_cpus;
	VP_EACH(struct vp_vm_times, vm, pass->times->vms) {
		bool passes_filter = true;
		VP_EACH(const struct vp_thread_account, thread, vm->vm->vcpus)
			passes_filter &= vp_tid_filter_passes(recorded->filter, thread->tid);
		vm->is_traced = recorded->has_exit_events && !recorded->only_some_exits &&
				passes_filter && !recorded->some_cpus &&
				!pass->times->accounting->samples_some_cpus;
		if (recorded->switches && !recorded->some_cpus)
			keep_states(pass, recorded, vm, passes_filter);
		else
			g_clear_pointer(&vm->behind, g_hash_table_unref);
	}
	if (recorded->has_exit_events)
		pass->times->exits = vp_exit_table_finish(pass->exits);
	add_up_exits(pass->times);
}

int vp_times_add_trace(struct vp_times *times, const struct vp_reader *first,
		       const struct vp_selection *selection, struct vp_error *err)
{
	const struct vp_reader_info *input = vp_reader_info(first);
	if (!input->rereadable || !times->accounting->has_trace)
		return 0;
	VP_AUTO(clear_pass)
	struct pass pass = { .times = times,
			     .selection = selection,
			     .vcpus = g_ptr_array_new_with_free_func(g_free) };
	VP_TRY(vp_reader_reopen(first, &pass.reader, err));
	/* Only a header that has been read through knows which ids were added for guests. */
	pass.events = vp_host_events_new(vp_reader_header(first), on_event, &pass);
	const struct vp_recorded *recorded = vp_host_events_recorded(pass.events);
	pass.states = vp_vcpu_states_new(recorded, times->accounting->gaps, on_interval, &pass);
	pass.exits = vp_exit_table_new(recorded, times->accounting->gaps);
	if (recorded->has_exit_events)
		VP_TRY(vp_sites_load(input->directory, &pass.context, err));
	follow_vcpus(&pass);
	VP_TRY(vp_reader_each(pass.reader, visit, &pass, err));
	vp_host_events_deliver(pass.events, VP_FOREVER);
	vp_vcpu_states_flush(pass.states, times->extent.until);
	keep_results(&pass);
	return 0;
}
