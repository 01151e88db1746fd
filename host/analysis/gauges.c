#include "host/analysis/gauges.h"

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
	return vm->has_guest_time || state > VP_VCPU_HOST ? percent_of_known(ns[state], ns) : NAN;
}

double vp_gauge_of_vcpu(enum vp_vcpu_state state, const struct vp_vm_times *vm,
			const struct vp_vcpu_times *vcpu)
{
	return state_percent(vm, vcpu->ns, state);
}

/* The scheduler's count is exact, where samples only estimate. */
static double cpu_ns(const struct vp_times *times, const struct vp_vm_times *vm)
{
	const struct vp_use *use = vm->vm->use;
	if (vm->source == VP_TIMES_UNKNOWN)
		return times->accounting->has_time ? (double)vm->vm->total.ns : NAN;
	return (double)vm->ns[VP_VCPU_GUEST] + (double)vm->ns[VP_VCPU_HOST] +
	       (double)use[VP_SHARE_VHOST].ns + (double)use[VP_SHARE_OTHER].ns;
}

double vp_gauge_read(enum vp_gauge gauge, const struct vp_times *times,
		     const struct vp_vm_times *vm)
{
	double window = times->window_ns ? (double)times->window_ns : NAN;
	if (gauge == VP_GAUGE_CPU)
		return 100 * cpu_ns(times, vm) / window;
	if (gauge == VP_GAUGE_EXITS)
		return vm->exits.is_known ? (double)vm->exits.value * VP_SECOND / window : NAN;
	if (gauge <= VP_GAUGE_ASLEEP)
		return state_percent(vm, vm->ns, (enum vp_vcpu_state)(gauge - VP_GAUGE_GUEST));
	struct vp_figure part = gauge == VP_GAUGE_POLLING ? vm->halt_polling_ns : vm->throttled_ns;
	return part.is_known ? percent_of_known(part.value, vm->ns) : NAN;
}

void vp_table_add_gauge(struct vp_table *table, enum vp_gauge gauge, double value)
{
	if (isnan(value))
		vp_table_add(table, "-");
	else
		vp_table_add(table, gauge == VP_GAUGE_EXITS ? "%.0f" : "%.1f%%", value);
}
