#include "host/analysis/counted_times.h"

/* What reads the counters of one VM. */
struct counting {
	const struct vp_counters *counters;
	const struct vp_selection *selection;
	uint32_t pid;
};

static struct vp_figure growth(const struct counting *c, uint32_t tid, enum vp_counter counter,
			       struct vp_span span)
{
	const GArray *spans = c->selection->spans;
	struct vp_figure figure = { 0 };
	for (guint i = 0; i < (spans ? spans->len : 1); i++) {
		struct vp_span part = spans ? g_array_index(spans, struct vp_span, i) : span;
		vp_span_narrow(&part, span);
		figure.is_known = vp_counters_add_growth(c->counters, c->pid, tid, counter, part,
							 &figure.value);
	}
	return figure;
}

/* The scheduler adds a wait to its counter when the wait ends, so a span can seem too full. */
static void count_states(const struct counting *c, uint32_t tid, struct vp_span span,
			 uint64_t ns[VP_VCPU_STATES])
{
	vp_span_narrow(&span, vp_counters_span(c->counters, c->pid, tid, VP_COUNTER_RUN));
	uint64_t whole = vp_selection_overlap(c->selection, span);
	memset(ns, 0, VP_VCPU_STATES * sizeof(*ns));
	ns[VP_VCPU_HOST] = MIN(growth(c, tid, VP_COUNTER_RUN, span).value, whole);
	ns[VP_VCPU_WAITING] =
		MIN(growth(c, tid, VP_COUNTER_WAIT, span).value, whole - ns[VP_VCPU_HOST]);
	ns[VP_VCPU_ASLEEP] = whole - ns[VP_VCPU_HOST] - ns[VP_VCPU_WAITING];
}

static struct vp_figure sum_of(struct vp_figure a, struct vp_figure b)
{
	return (struct vp_figure){ a.is_known && b.is_known, vp_add_sat(a.value, b.value) };
}

static void add_counters(const struct vp_times *times, struct vp_vm_times *vm,
			 const struct counting *c)
{
	struct vp_span all = times->extent;
	struct vp_figure polling = sum_of(growth(c, 0, VP_COUNTER_POLL_SUCCESS, all),
					  growth(c, 0, VP_COUNTER_POLL_FAIL, all));
	vm->halt_polling_ns = polling.is_known ? polling : vm->halt_polling_ns;
	vm->throttled_ns = growth(c, 0, VP_COUNTER_THROTTLED, all);
	vm->exits = growth(c, 0, VP_COUNTER_EXITS, all);
	vm->device_exits = sum_of(growth(c, 0, VP_COUNTER_IO_EXITS, all),
				  growth(c, 0, VP_COUNTER_MMIO_EXITS, all));
	vm->major_faults = growth(c, 0, VP_COUNTER_MAJOR_FAULTS, all);
	vm->swapped_in_bytes = growth(c, 0, VP_COUNTER_SWAPPED_IN, all);

	bool has_schedstat = false;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		has_schedstat |= growth(c, vcpu->thread->tid, VP_COUNTER_RUN, all).is_known;
	if (!has_schedstat || vm->source == VP_TIMES_TRACE)
		return;
	vm->source = VP_TIMES_COUNTERS;
	vm->has_guest_time = false;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus) {
		count_states(c, vcpu->thread->tid, all, vcpu->ns);
		for (unsigned i = 0; i < times->slice_count; i++)
			count_states(c, vcpu->thread->tid, vp_times_slice(times, i),
				     vcpu->slices[i]);
	}
}

void vp_times_add_counters(struct vp_times *times, const struct vp_counters *counters,
			   const struct vp_selection *selection)
{
	VP_EACH(struct vp_vm_times, vm, times->vms)
		add_counters(times, vm, &(struct counting){ counters, selection, vm->vm->pid });
}
