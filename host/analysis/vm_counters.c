/* Gives each VM its counters over the window, and sets the rows that only the analysis knows. */
#include "host/analysis/vm_times.h"
#include "host/counters/rollup.h"

static double number_of(struct vp_figure figure)
{
	return figure.is_known ? (double)figure.value : NAN;
}

/* The scheduler's count is exact, where samples only estimate. Before Linux 6.4 vhost's workers are
 * outside the VMM's process. */
static double other_threads_ns(const struct vp_times *times, const struct vp_vm_times *vm)
{
	struct vp_figure counted = vm->vm->other_threads_ns;
	uint64_t ns = counted.value;
	VP_EACH(const struct vp_thread_account, thread, vm->vm->others)
		ns += counted.is_known && thread->pid == vm->vm->pid ? 0 : thread->use.ns;
	return counted.is_known || (times->accounting->has_time && times->accounting->sees_host)
		       ? (double)ns
		       : NAN;
}

static void set(const struct vp_vm_times *vm, enum vp_counter counter, double value,
		double without_profiler)
{
	vp_instance_set(vm->counters, counter, value);
	vp_instance_set_without_profiler(vm->counters, counter, without_profiler);
}

static double on_a_cpu(const struct vp_vm_times *vm, const uint64_t ns[VP_VCPU_STATES])
{
	return (double)ns[VP_VCPU_GUEST] + (double)ns[VP_VCPU_HOST] +
	       (double)vm->idle_in_guest_ns.value;
}

static void set_figures(const struct vp_times *times, const struct vp_vm_times *vm)
{
	static const enum vp_counter states[VP_VCPU_UNKNOWN] = {
		[VP_VCPU_GUEST] = VP_COUNTER_IN_GUEST,
		[VP_VCPU_HOST] = VP_COUNTER_ON_HOST,
		[VP_VCPU_WAITING] = VP_COUNTER_STEAL,
		[VP_VCPU_ASLEEP] = VP_COUNTER_ASLEEP,
	};
	double known = 0, own = 1 - vm->vm->profiler_part, others = other_threads_ns(times, vm);
	for (enum vp_vcpu_state state = 0; state < VP_VCPU_UNKNOWN; state++) {
		known += (double)vm->ns[state];
		set(vm, states[state], vp_state_is_known(vm, state) ? (double)vm->ns[state] : NAN,
		    (double)vm->own_ns[state]);
	}
	vp_instance_set(vm->counters, VP_COUNTER_VCPU_TIME, known);
	vp_instance_set(vm->counters, VP_COUNTER_VCPUS, vm->vcpus->len);
	const struct {
		enum vp_counter counter;
		double value;
	} sums[] = { { VP_COUNTER_POLLING, number_of(vm->halt_polling_ns) },
		     { VP_COUNTER_VCPU_THROTTLED, number_of(vm->throttled_ns) },
		     { VP_COUNTER_VM_EXITS, number_of(vm->exits) },
		     { VP_COUNTER_VMM_CPU, others } };
	for (size_t i = 0; i < VP_COUNT(sums); i++)
		set(vm, sums[i].counter, sums[i].value, own * sums[i].value);
	others = isnan(others) ? 0 : others;
	if (vm->source != VP_TIMES_UNKNOWN)
		set(vm, VP_COUNTER_VM_CPU, on_a_cpu(vm, vm->ns) + others,
		    on_a_cpu(vm, vm->own_ns) + own * others);
	else if (vp_sampled_time_is_known(times, vm))
		set(vm, VP_COUNTER_VM_CPU, (double)vm->vm->total.ns,
		    own * (double)vm->vm->total.ns);
}

void vp_times_roll_up(struct vp_times *times)
{
	vp_rollup_free(times->rollup);
	times->rollup = vp_rollup_new((struct vp_counters *)times->counters,
				      (const void *)times->spans->data, times->spans->len);
	VP_EACH(struct vp_vm_times, vm, times->vms) {
		vm->counters = vp_rollup_get(times->rollup, vm->vm->pid);
		set_figures(times, vm);
	}
}
