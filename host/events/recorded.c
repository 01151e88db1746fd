#include "host/events/recorded.h"

#include "host/base/tid_filter.h"
#include "host/perfdata/evsel_names.h"

#define RECORD_AUXTRACE_INFO 70
#define LAST_KNOWN_OF_KERNEL 21
#define LAST_KNOWN_OF_TOOL 86
/* A flag of perf_event_attr that is newer than the kernel headers that this builds with. */
#define ATTR_FLAGS_AT 40
#define DEFERS_CALLCHAIN (1ULL << 38)
#define ID_INDEX_ENTRY_SIZE 32

static enum vp_kvm_event kind_of(const struct vp_kvm_trace *trace, const struct vp_evsel *evsel)
{
	return trace ? vp_kvm_trace_kind(trace, evsel) : VP_KVM_OTHER;
}

static bool has_every(const struct vp_header *h, const struct vp_kvm_trace *trace,
		      enum vp_kvm_event kind)
{
	VP_EACH(const struct vp_evsel, evsel, h->events)
		if (kind_of(trace, evsel) == kind)
			return !evsel->attr.freq && evsel->attr.sample_period <= 1;
	return false;
}

/* perf opens an event of the whole host once for each CPU. From 6.7 on it does so for the switch
 * records even with -C, so the tracepoints are looked at too. `listed` has, for each event, the
 * number of its ids in perf's own index, or is NULL. */
static bool is_open_on_all_cpus(const struct vp_header *h, const struct vp_kvm_trace *trace,
				const unsigned *listed)
{
	VP_EACH(const struct vp_evsel, evsel, h->events) {
		if (!evsel->attr.context_switch && kind_of(trace, evsel) == VP_KVM_OTHER)
			continue;
		unsigned count = listed && listed[evsel->index] ? listed[evsel->index]
								: vp_evsel_host_ids(h, evsel);
		if (count < vp_online_cpus(h))
			return false;
	}
	return true;
}

static bool needs_perf(const struct vp_evsel *evsel)
{
	const struct perf_event_attr *attr = &evsel->attr;
	return attr->sample_type & PERF_SAMPLE_CALLCHAIN &&
	       (attr->sample_type & PERF_SAMPLE_STACK_USER ||
		(attr->sample_type & PERF_SAMPLE_BRANCH_STACK &&
		 attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK) ||
		vp_load64((const uint8_t *)attr + ATTR_FLAGS_AT) & DEFERS_CALLCHAIN);
}

struct vp_recorded vp_recorded_of(const struct vp_header *h, const struct vp_kvm_trace *trace)
{
	struct vp_cursor arch = vp_header_feature(h, VP_FEATURE_ARCH);
	struct vp_recorded recorded = {
		.exits = has_every(h, trace, VP_KVM_EXIT) && has_every(h, trace, VP_KVM_ENTRY),
		.wakeups = has_every(h, trace, VP_KVM_WAKEUP),
		.mmio = has_every(h, trace, VP_KVM_MMIO),
		.wfe = has_every(h, trace, VP_KVM_WFX),
		.userspace_exits = has_every(h, trace, VP_KVM_USERSPACE_EXIT),
		.has_tracepoints = h->features[VP_FEATURE_TRACING_DATA],
		.filter = vp_tid_filter_find(vp_header_feature(h, VP_FEATURE_CMDLINE)),
		.is_arm64 = arch.left && memmem(arch.at, arch.left, "aarch64", strlen("aarch64")),
		.needs_perf_for_stacks = h->features[VP_FEATURE_AUXTRACE],
		.is_open_on_all_cpus = is_open_on_all_cpus(h, trace, NULL),
	};
	VP_EACH(const struct vp_evsel, evsel, h->events) {
		recorded.switches |= evsel->attr.context_switch;
		recorded.has_exit_events |= kind_of(trace, evsel) == VP_KVM_EXIT;
		recorded.needs_perf_for_stacks |= needs_perf(evsel);
	}
	recorded.only_some_exits = recorded.has_exit_events && !has_every(h, trace, VP_KVM_EXIT);
	return recorded;
}

/* A profile's header also lists the ids that inject made for guests, and each of those shows itself
 * only before its first sample. The index that perf writes at its start has just the host's. */
static void see_id_index(struct vp_recorded *recorded, const struct vp_header *h,
			 const struct vp_kvm_trace *trace, const struct vp_record *record)
{
	unsigned *listed = g_new0(unsigned, h->events->len);
	struct vp_cursor c = vp_record_body(record);
	uint64_t count = vp_cursor_le64(&c);
	/* perf cuts a long index into several records, and one that is full says too little. */
	bool is_whole = !vp_id_index_machine(record) && record->size < VP_RECORD_MAX / 2 &&
			!recorded->has_long_index;
	recorded->has_long_index |= record->size >= VP_RECORD_MAX / 2;
	for (const uint8_t *entry;
	     is_whole && count-- && (entry = vp_cursor_bytes(&c, ID_INDEX_ENTRY_SIZE));) {
		const struct vp_id_owner *owner =
			g_hash_table_lookup(h->owners, &(uint64_t){ vp_load64(entry) });
		if (owner && !owner->machine_pid)
			listed[owner->event->index]++;
	}
	recorded->has_own_index |= is_whole;
	if (recorded->is_open_on_all_cpus && (is_whole || !recorded->has_own_index))
		recorded->is_open_on_all_cpus = is_open_on_all_cpus(h, trace, listed);
	g_free(listed);
}

void vp_recorded_see(struct vp_recorded *recorded, const struct vp_header *h,
		     const struct vp_kvm_trace *trace, const struct vp_record *record)
{
	uint32_t type = record->type;
	bool is_cpu_wide = recorded->all_cpus || recorded->some_cpus;
	if (type == PERF_RECORD_SWITCH || type == PERF_RECORD_SWITCH_CPU_WIDE) {
		is_cpu_wide = type == PERF_RECORD_SWITCH_CPU_WIDE;
		recorded->switches = true;
		/* A recording of some threads has only the wake-ups that those threads caused. */
		recorded->wakeups &= is_cpu_wide;
	} else if (type == VP_RECORD_ID_INDEX) {
		see_id_index(recorded, h, trace, record);
	} else if (type == RECORD_AUXTRACE_INFO || type > LAST_KNOWN_OF_TOOL ||
		   (type > LAST_KNOWN_OF_KERNEL && type < VP_RECORD_FIRST_OF_TOOL)) {
		recorded->needs_perf_for_stacks = true;
	}
	recorded->all_cpus = is_cpu_wide && recorded->is_open_on_all_cpus;
	recorded->some_cpus = is_cpu_wide && !recorded->is_open_on_all_cpus;
}
