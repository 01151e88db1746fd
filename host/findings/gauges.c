#include "host/findings/gauges.h"

#include <math.h>

const char *vp_gauge_name(enum vp_gauge gauge)
{
	static const char *const names[VP_GAUGES] = { "cpu",	"guest",   "host",	"steal",
						      "asleep", "polling", "throttled", "exits" };
	return names[gauge];
}

static double percent_of_known(uint64_t part, const uint64_t ns[VP_VCPU_STATES])
{
	double known = 0;
	for (unsigned state = 0; state < VP_VCPU_UNKNOWN; state++)
		known += (double)ns[state];
	return known > 0 ? 100 * (double)part / known : NAN;
}

static double state_percent(const struct vp_vm_times *vm, const uint64_t ns[VP_VCPU_STATES],
			    enum vp_vcpu_state state)
{
	return vp_state_is_known(vm, state) ? percent_of_known(ns[state], ns) : NAN;
}

double vp_gauge_of_vcpu(enum vp_vcpu_state state, const struct vp_vm_times *vm,
			const struct vp_vcpu_times *vcpu)
{
	return state_percent(vm, vcpu->ns, state);
}

/* The scheduler's count is exact, where samples only estimate. Before Linux 6.4 vhost's workers are
 * outside the VMM's process. */
struct vp_figure vp_other_threads_ns(const struct vp_times *times, const struct vp_vm_times *vm)
{
	struct vp_figure counted = vm->vm->other_threads_ns;
	uint64_t ns = counted.value;
	VP_EACH(const struct vp_thread_account, thread, vm->vm->others)
		ns += counted.is_known && thread->pid == vm->vm->pid ? 0 : thread->use.ns;
	return (struct vp_figure){ counted.is_known || (times->accounting->has_time &&
							times->accounting->sees_host),
				   ns };
}

/* `ns` are the times of its states, and `part` is the part of its other figures that counts. */
static double read_gauge(enum vp_gauge gauge, const struct vp_times *times,
			 const struct vp_vm_times *vm, const uint64_t ns[VP_VCPU_STATES],
			 double part)
{
	double window = times->window_ns ? (double)times->window_ns : NAN;
	if (gauge == VP_GAUGE_CPU && vm->source == VP_TIMES_UNKNOWN)
		return vp_sampled_time_is_known(times, vm)
			       ? 100 * part * (double)vm->vm->total.ns / window
			       : NAN;
	if (gauge == VP_GAUGE_CPU)
		return 100 *
		       ((double)ns[VP_VCPU_GUEST] + (double)ns[VP_VCPU_HOST] +
			(double)vm->idle_in_guest_ns.value +
			part * (double)vp_other_threads_ns(times, vm).value) /
		       window;
	if (gauge == VP_GAUGE_EXITS)
		return vm->exits.is_known ? part * (double)vm->exits.value * VP_SECOND / window
					  : NAN;
	if (gauge <= VP_GAUGE_ASLEEP)
		return state_percent(vm, ns, (enum vp_vcpu_state)(gauge - VP_GAUGE_GUEST));
	struct vp_figure figure =
		gauge == VP_GAUGE_POLLING ? vm->halt_polling_ns : vm->throttled_ns;
	return figure.is_known ? part * percent_of_known(figure.value, ns) : NAN;
}

double vp_gauge_read(enum vp_gauge gauge, const struct vp_times *times,
		     const struct vp_vm_times *vm)
{
	return read_gauge(gauge, times, vm, vm->ns, 1);
}

double vp_gauge_without_profiler(enum vp_gauge gauge, const struct vp_times *times,
				 const struct vp_vm_times *vm)
{
	return read_gauge(gauge, times, vm, vm->own_ns, 1 - vm->vm->profiler_part);
}

void vp_table_add_gauge(struct vp_table *table, enum vp_gauge gauge, double value)
{
	if (isnan(value))
		vp_table_add(table, "-");
	else
		vp_table_add(table, gauge == VP_GAUGE_EXITS ? "%.0f" : "%.1f%%", value);
}
