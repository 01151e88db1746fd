#include "host/events/host_events.h"

#include "host/base/tid_filter.h"
#include "host/perfdata/evsel_names.h"
#include "host/perfdata/rounds.h"
#include "host/profile/output.h"

/* A recording without rounds would otherwise wait in memory as a whole. */
#define MAX_WAITING (1U << 19)
/* Two rounds can hold perf's rings twice over, and those are large on a large host or with -m. */
#define MAX_WAITING_IN_ROUNDS (1U << 22)

struct vp_host_events {
	struct vp_kvm_trace *trace; /* may be NULL */
	struct vp_recorded recorded;
	bool covers_all_cpus, has_rounds;
	struct vp_gaps *gaps;
	GArray *waiting;
	vp_host_event_fn deliver;
	void *context;
};

static bool has_every(const struct vp_host_events *events, const struct vp_header *h,
		      enum vp_kvm_event kind)
{
	VP_EACH(const struct vp_evsel, event, h->events)
		if (events->trace && vp_kvm_trace_kind(events->trace, event) == kind)
			return !event->attr.freq && event->attr.sample_period <= 1;
	return false;
}

/* perf opens an event of the whole host once for each CPU. From 6.7 on it does so for the switch
 * records even with -C, so the tracepoints are looked at too. */
static bool covers_all_cpus(const struct vp_header *h, const struct vp_kvm_trace *trace)
{
	VP_EACH(const struct vp_evsel, event, h->events) {
		bool is_needed = event->attr.context_switch ||
				 (trace && vp_kvm_trace_kind(trace, event) != VP_KVM_OTHER);
		if (is_needed && vp_evsel_host_ids(h, event) < vp_online_cpus(h))
			return false;
	}
	return true;
}

struct vp_host_events *vp_host_events_new(const struct vp_header *h, vp_host_event_fn deliver,
					  void *context)
{
	struct vp_host_events *events = g_new(struct vp_host_events, 1);
	*events = (struct vp_host_events){
		.trace = vp_kvm_trace_new(h),
		.gaps = vp_gaps_new(),
		.waiting = g_array_new(FALSE, FALSE, sizeof(struct vp_host_event)),
		.deliver = deliver,
		.context = context,
	};
	events->recorded = (struct vp_recorded){
		.exits = has_every(events, h, VP_KVM_EXIT) && has_every(events, h, VP_KVM_ENTRY),
		.wakeups = has_every(events, h, VP_KVM_WAKEUP),
		.mmio = has_every(events, h, VP_KVM_MMIO),
		.wfe = has_every(events, h, VP_KVM_WFX),
		.filter = vp_tid_filter_find(vp_header_feature(h, VP_FEATURE_CMDLINE)),
		.userspace_exits = has_every(events, h, VP_KVM_USERSPACE_EXIT),
	};
	events->covers_all_cpus = covers_all_cpus(h, events->trace);
	VP_EACH(const struct vp_evsel, event, h->events) {
		events->recorded.switches |= event->attr.context_switch;
		events->recorded.has_exit_events |=
			events->trace && vp_kvm_trace_kind(events->trace, event) == VP_KVM_EXIT;
	}
	events->recorded.only_some_exits =
		events->recorded.has_exit_events && !has_every(events, h, VP_KVM_EXIT);
	return events;
}

void vp_host_events_free(struct vp_host_events *events)
{
	if (!events)
		return;
	vp_kvm_trace_free(events->trace);
	vp_gaps_free(events->gaps);
	g_array_unref(events->waiting);
	g_free(events);
}

const struct vp_recorded *vp_host_events_recorded(const struct vp_host_events *events)
{
	return &events->recorded;
}

const struct vp_gaps *vp_host_events_gaps(const struct vp_host_events *events)
{
	return events->gaps;
}

static void deliver_one(const void *item, void *context)
{
	const struct vp_host_events *events = context;
	events->deliver(item, events->context);
}

void vp_host_events_deliver(struct vp_host_events *events, uint64_t up_to)
{
	events->has_rounds |= up_to != VP_FOREVER;
	vp_rounds_deliver(events->waiting, up_to, deliver_one, events);
}

void vp_host_events_add(struct vp_host_events *events, const struct vp_host_event *event)
{
	g_array_append_vals(events->waiting, event, 1);
	if (events->waiting->len >= (events->has_rounds ? MAX_WAITING_IN_ROUNDS : MAX_WAITING))
		vp_host_events_deliver(events, VP_FOREVER);
}

static struct vp_host_event event_at(struct vp_origin origin, enum vp_host_event_kind kind)
{
	return (struct vp_host_event){ .time = origin.time,
				       .kind = kind,
				       .pid = origin.pid,
				       .tid = origin.tid,
				       .cpu = origin.cpu };
}

static void take_switch(struct vp_host_events *events, const struct vp_evsel *event,
			const struct vp_record *record)
{
	bool is_out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
	bool is_cpu_wide = record->type == PERF_RECORD_SWITCH_CPU_WIDE;
	struct vp_host_event e = event_at(vp_trailer_origin(event, record),
					  is_out ? VP_EVENT_SWITCH_OUT : VP_EVENT_SWITCH_IN);
	struct vp_cursor body = vp_record_body(record);
	vp_cursor_le32(&body);
	e.next_tid = is_cpu_wide ? vp_cursor_le32(&body) : VP_NO_TID;
	e.is_preempted = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
	events->recorded.switches = true;
	/* A recording of some threads has only the wake-ups that those threads caused. */
	events->recorded.wakeups &= is_cpu_wide;
	events->recorded.all_cpus = is_cpu_wide && events->covers_all_cpus;
	events->recorded.some_cpus = is_cpu_wide && !events->covers_all_cpus;
	vp_host_events_add(events, &e);
}

static bool take_tracepoint(struct vp_host_events *events, const struct vp_id_owner *owner,
			    const struct vp_record *sample)
{
	const struct vp_evsel *event = owner->event;
	enum vp_kvm_event kind = vp_kvm_trace_kind(events->trace, event);
	struct vp_cursor raw;
	if (kind == VP_KVM_OTHER)
		return true;
	if (!vp_sample_raw(event, sample, &raw))
		return false;
	struct vp_host_event e =
		event_at(vp_sample_origin(event, sample->data), VP_EVENT_TRACEPOINT);
	/* One that bore a guest's cpumode has been given to that guest's thread. */
	if (owner->machine_pid) {
		e.pid = vp_vmm_pid_of(owner->machine_pid);
		e.tid = owner->tid;
	}
	e.tracepoint = kind;
	e.fields = vp_kvm_trace_fields(events->trace, event, raw);
	if (kind == VP_KVM_EXIT) {
		e.reason = vp_kvm_trace_exit(events->trace, raw, &e.ip);
		e.by_profiler = vp_kvm_trace_is_profiler_exit(events->trace, raw);
	}
	vp_host_events_add(events, &e);
	return true;
}

/* A timer's interrupt is taken after the exit that it causes, and so is that of arm64's PMU. */
static void take_cpu_sample(struct vp_host_events *events, const struct vp_id_owner *owner,
			    const struct vp_record *sample)
{
	if (!events->recorded.has_exit_events || !vp_record_is_guest(sample) ||
	    vp_kvm_trace_samples_by_nmi(events->trace, owner->event) ||
	    sample->size < owner->event->at.end || !g_strcmp0(owner->event->name, VP_STACKS_EVENT))
		return;
	struct vp_host_event e =
		event_at(vp_sample_origin(owner->event, sample->data), VP_EVENT_TRACEPOINT);
	e.tid = owner->machine_pid ? owner->tid : e.tid;
	e.tracepoint = VP_KVM_SAMPLE;
	vp_host_events_add(events, &e);
}

bool vp_host_events_take(struct vp_host_events *events, const struct vp_id_owner *owner,
			 const struct vp_record *record)
{
	vp_gaps_see(events->gaps, owner->event, record);
	if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE)
		take_switch(events, owner->event, record);
	if (record->type == PERF_RECORD_SAMPLE && vp_evsel_samples_cpu(owner->event))
		take_cpu_sample(events, owner, record);
	return record->type != PERF_RECORD_SAMPLE || !events->trace ||
	       take_tracepoint(events, owner, record);
}
