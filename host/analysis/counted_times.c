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

/* In the counters of 0.2.0 a wait is added when it ends, so a span can seem too full. */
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

/* Gives each CPU that the thread was seen on at either end of an interval half of its `counter`. */
static GArray *by_cpu(const struct counting *c, uint32_t tid, enum vp_counter counter,
		      struct vp_span all)
{
	GArray *uses = NULL;
	for (struct vp_span span = { all.from, all.from }; span.until < all.until;
	     span.from = span.until) {
		uint64_t next = vp_counters_next_reading(c->counters, span.from), cpus[2];
		span.until = MIN(next, all.until);
		uint64_t grown = growth(c, tid, counter, span).value;
		if (!vp_counters_level(c->counters, c->pid, tid, VP_COUNTER_CPU, span.from,
				       &cpus[0]) ||
		    !vp_counters_level(c->counters, c->pid, tid, VP_COUNTER_CPU, next, &cpus[1]))
			break;
		for (size_t i = 0; i < VP_COUNT(cpus); i++)
			vp_cpu_uses_add(&uses, cpus[i], grown / 2);
	}
	return uses;
}

/* Starting the agent faults its pages in, so this leaves out the intervals in which that went on.
 */
static struct vp_figure growth_outside_setup(const struct counting *c, enum vp_counter counter,
					     struct vp_span all)
{
	struct vp_figure figure = growth(c, 0, counter, all);
	if (!growth(c, 0, VP_COUNTER_SETUP, all).value)
		return figure;
	figure.value = 0;
	for (struct vp_span span = { all.from, all.from }; span.until < all.until;
	     span.from = span.until) {
		span.until = MIN(vp_counters_next_reading(c->counters, span.from), all.until);
		if (!growth(c, 0, VP_COUNTER_SETUP, span).value)
			figure.value = vp_add_sat(figure.value, growth(c, 0, counter, span).value);
	}
	return figure;
}

static bool stays_on_sampled_cpus(const struct vp_times *times, const struct counting *c,
				  uint32_t tid)
{
	g_autoptr(GArray) cpus = by_cpu(c, tid, VP_COUNTER_RUN, times->extent);
	for (guint i = 0; cpus && i < cpus->len; i++)
		if (!g_hash_table_contains(
			    times->accounting->sampled_cpus,
			    GUINT_TO_POINTER(g_array_index(cpus, struct vp_cpu_use, i).cpu)))
			return false;
	return cpus;
}

/* While virt-perf connects to a guest, all that the vCPUs can do in that time may be for it. */
static void add_to_account(const struct vp_times *times, struct vp_vm_account *vm,
			   const struct counting *c)
{
	struct vp_span all = times->extent;
	double demand = 0;
	bool is_sampled = true;
	VP_EACH(struct vp_thread_account, thread, vm->vcpus) {
		struct vp_figure ran = growth(c, thread->tid, VP_COUNTER_RUN, all);
		thread->ran_ns = ran.is_known ? ran : thread->ran_ns;
		demand += (double)ran.value +
			  (double)growth(c, thread->tid, VP_COUNTER_WAIT, all).value;
		is_sampled &= !vm->ran_unsampled || stays_on_sampled_cpus(times, c, thread->tid);
	}
	vm->ran_unsampled = !is_sampled;
	vm->other_threads_ns = growth(c, 0, VP_COUNTER_OTHER_THREADS, all);
	uint64_t halts_in_guest = 0;
	vp_counters_level(c->counters, c->pid, 0, VP_COUNTER_HALTS_IN_GUEST, all.from,
			  &halts_in_guest);
	vm->halts_in_guest = halts_in_guest;
	double setup = (double)growth(c, 0, VP_COUNTER_SETUP, all).value;
	vm->was_set_up = setup > 0;
	vm->profiler_part = demand > 0 ? MIN(setup * vm->vcpus->len / demand, 1) : 0;
}

static void add_counters(const struct vp_times *times, struct vp_vm_times *vm,
			 const struct counting *c)
{
	struct vp_span all = times->extent;
	struct vp_figure polling = sum_of(growth(c, 0, VP_COUNTER_POLL_SUCCESS, all),
					  growth(c, 0, VP_COUNTER_POLL_FAIL, all));
	vm->halt_polling_ns = polling.is_known ? polling : vm->halt_polling_ns;
	vm->throttled_ns = growth(c, 0, VP_COUNTER_THROTTLED, all);
	struct vp_figure exits = growth(c, 0, VP_COUNTER_EXITS, all);
	vm->is_traced &= !exits.is_known || !times->accounting->lost_records;
	vm->exits = vm->is_traced ? vm->exits : exits;
	vm->irq_exits = growth(c, 0, VP_COUNTER_IRQ_EXITS, all);
	vm->halt_exits = growth(c, 0, VP_COUNTER_HALT_EXITS, all);
	vm->device_exits = sum_of(growth(c, 0, VP_COUNTER_IO_EXITS, all),
				  growth(c, 0, VP_COUNTER_MMIO_EXITS, all));
	vm->major_faults = growth_outside_setup(c, VP_COUNTER_MAJOR_FAULTS, all);
	vm->swapped_in_bytes = growth_outside_setup(c, VP_COUNTER_SWAPPED_IN, all);
	vm->became_resident_bytes = growth(c, 0, VP_COUNTER_BECAME_RESIDENT, all);

	bool has_schedstat = false;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus) {
		has_schedstat |= growth(c, vcpu->thread->tid, VP_COUNTER_RUN, all).is_known;
		vcpu->guest_ns = growth(c, vcpu->thread->tid, VP_COUNTER_GUEST, all);
		vcpu->waits_by_cpu =
			vm->behind ? NULL : by_cpu(c, vcpu->thread->tid, VP_COUNTER_WAIT, all);
	}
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

struct vp_figure vp_times_add_counters(struct vp_times *times, const struct vp_counters *counters,
				       const struct vp_selection *selection)
{
	VP_EACH(struct vp_vm_account, vm, times->accounting->vms)
		add_to_account(times, vm, &(struct counting){ counters, selection, vm->pid });
	VP_EACH(struct vp_vm_times, vm, times->vms)
		add_counters(times, vm, &(struct counting){ counters, selection, vm->vm->pid });

	const struct counting host = { counters, selection, 0 };
	times->accounting->profiler_ns = growth(&host, 0, VP_COUNTER_PROFILER, times->extent).value;
	struct vp_span counted = vp_counters_span(counters, 0, 0, VP_COUNTER_HOST_IDLE);
	vp_span_narrow(&counted, times->extent);
	struct vp_figure idle = growth(&host, 0, VP_COUNTER_HOST_IDLE, counted);
	uint64_t cpus = 0;
	vp_counters_level(counters, 0, 0, VP_COUNTER_HOST_CPUS, counted.from, &cpus);
	return (struct vp_figure){ idle.is_known,
				   vp_sub_sat(cpus * vp_selection_overlap(selection, counted),
					      idle.value) };
}
