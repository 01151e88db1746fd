/* One VM in one interval, as plain numbers. The rules for findings see nothing else, so each can be
 * tested without a VM. The fields leave out what the profiler has caused. */
#pragma once

#include "host/analysis/culprits.h"
#include "host/counters/rollup.h"

/* The categories of exits, and one for the rest. */
#define VP_EXIT_GROUPS 8

/* The traced exits of one category, without halts. */
struct vp_exit_figures {
	const char *category; /* NULL for those without one */
	double count;
	double asked;	/* without those that the hardware's timers caused */
	double lost;	/* without waiting for a CPU */
	double off_cpu; /* the part of that in which it slept, as while its page is read */
	/* Of the costliest among them. Each text may be NULL. */
	double largest_ns;
	const char *reason, *cause, *function, *process;
	bool in_program; /* and not in the guest's kernel */
};

/* Times are in nanoseconds, and added up over the vCPUs. The pointers are borrowed. */
struct vp_figures {
	/* Every counter of the VM and of the host. The rollup has those of the other VMs too. */
	const struct vp_instance *vm, *host;
	struct vp_rollup *rollup;

	double window;
	double running, demand; /* on a CPU; that and its waiting */
	double idle_in_guest;
	double busiest_part;		/* of its time that the busiest vCPU ran, from 0 to 1 */
	double steal_part;		/* of its vCPUs' time, from 0 to 1, whoever caused it */
	double worst_part;		/* of its waiting that fell on one vCPU */
	double quota;			/* its waiting for that */
	double behind;			/* the rest of its waiting */
	const struct vp_party *culprit; /* the largest that `wait_cause` stands for, or NULL */
	double behind_culprit;

	double polling, on_host; /* the latter without the former */
	double exits, device_exits, halt_exits;
	double agent_timers; /* that the agent sets to sample stacks */
	struct vp_exit_figures traced[VP_EXIT_GROUPS];

	const GPtrArray *hot_code; /* vp_hot_code, or NULL if that is unknown */

	double major_faults, swapped_in_bytes;
	double became_resident_bytes; /* NAN if unknown */

	enum vp_wait_cause wait_cause;
	bool quota_is_counted, has_switches, migrates;
	bool is_traced; /* `traced` has all its exits, unlike with perf's -C or lost records */
};

/* Returns a VM's figures. `exits` holds its vp_exit_total by every grouping, or is NULL. */
struct vp_figures vp_figures_of(const struct vp_times *times, const struct vp_vm_times *vm,
				const GPtrArray *exits);
/* Returns a text of an instance, which is empty also where it is unknown. */
const char *vp_setting(const struct vp_instance *instance, enum vp_counter counter);
/* Returns the exits of a category if all exits were traced and some are of it, or else NULL. */
const struct vp_exit_figures *vp_traced_exits(const struct vp_figures *f, const char *category);
/* Adds some exits to others. */
void vp_exit_figures_add(struct vp_exit_figures *to, const struct vp_exit_figures *more);
