/* The figures by which VMs are compared: the columns of `summary` and `top`, and what the rules of
 * `monitor` test. */
#pragma once

#include "host/analysis/vm_times.h"
#include "host/base/table.h"

enum vp_gauge {
	VP_GAUGE_CPU, /* of all its threads, in percent of one CPU */
	/* In percent of its vCPUs' time. The first four are in the order of the states. */
	VP_GAUGE_GUEST,
	VP_GAUGE_HOST,
	VP_GAUGE_STEAL,
	VP_GAUGE_ASLEEP,
	VP_GAUGE_POLLING,
	VP_GAUGE_THROTTLED,
	VP_GAUGE_EXITS, /* a second */
	VP_GAUGES
};

/* Returns the word for a gauge in a rule. */
const char *vp_gauge_name(enum vp_gauge gauge);
/* Returns a VM's figure, or NAN if the recording cannot tell it. */
double vp_gauge_read(enum vp_gauge gauge, const struct vp_times *times,
		     const struct vp_vm_times *vm);
/* Returns the same without what perf, virt-perf and its agent have caused. */
double vp_gauge_without_profiler(enum vp_gauge gauge, const struct vp_times *times,
				 const struct vp_vm_times *vm);
/* Returns the CPU time of the threads that work for a VM, other than its vCPUs. */
struct vp_figure vp_other_threads_ns(const struct vp_times *times, const struct vp_vm_times *vm);
/* Returns the share of a state, in percent, in the time of one of the VM's vCPUs; or NAN. */
double vp_gauge_of_vcpu(enum vp_vcpu_state state, const struct vp_vm_times *vm,
			const struct vp_vcpu_times *vcpu);
/* Adds a cell with such a figure. */
void vp_table_add_gauge(struct vp_table *table, enum vp_gauge gauge, double value);
