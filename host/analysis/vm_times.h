/* Accounts for every nanosecond of each VM's vCPUs, over the one window of a profile. */
#pragma once

#include "host/analysis/accounting.h"
#include "host/analysis/exits.h"
#include "host/analysis/hot_code.h"
#include "host/analysis/vcpu_states.h"
#include "host/counters/series.h"

/* A timeline cuts the window into this many slices. */
#define VP_SLICES 200

/* Where the states' times come from, the best last. */
enum vp_times_source {
	VP_TIMES_UNKNOWN,
	VP_TIMES_SWITCHES, /* the wait after a wake-up counts as sleep */
	VP_TIMES_COUNTERS,
	VP_TIMES_TRACE, /* switches and wake-ups */
};

struct vp_vcpu_times {
	struct vp_thread_account *thread;
	bool has_exited;
	struct vp_figure guest_ns; /* by the scheduler's ticks */
	GArray *waits_by_cpu;	   /* vp_cpu_use with nanoseconds, from the counters; or NULL */
	uint64_t ns[VP_VCPU_STATES];
	uint64_t slices[][VP_VCPU_STATES];
};

struct vp_vm_times {
	const struct vp_vm_account *vm;
	struct vp_instance *counters; /* its part of the rollup */
	enum vp_times_source source;
	bool has_guest_time;	/* otherwise all time on a CPU stands under the host */
	bool hides_idle;	/* and so does the time in which it halted without an exit */
	bool samples_hide_host; /* they count the host's work as the guest's */
	GPtrArray *vcpus;	/* by tid */
	uint64_t ns[VP_VCPU_STATES];
	/* The same if it had slept for the time that the profiler took. Findings and rules go by
	 * this. */
	uint64_t own_ns[VP_VCPU_STATES];
	struct vp_figure idle_in_guest_ns; /* the part of its sleep in which it kept a CPU */

	/* From switch records, or NULL: each vp_party that kept it waiting, to a uint64_t of ns. */
	GHashTable *behind;
	uint64_t preempted_by_idle_ns; /* which only a quota does */
	GArray *culprits;	       /* vp_culprit, the largest first */
	bool sees_culprits;
	uint64_t quota_ns, profiler_wait_ns; /* parts of its wait */

	/* vp_hot_code, the hottest first. It is NULL unless the VM was busy and has enough samples.
	 */
	GPtrArray *hot_code;

	struct vp_figure halt_polling_ns, throttled_ns;
	bool is_traced;		/* all its exits are in the rows */
	struct vp_figure exits; /* without those for the profiler's samples */
	uint64_t profiler_exits;
	struct vp_figure device_exits, halt_exits, irq_exits;
	struct vp_figure major_faults, swapped_in_bytes, became_resident_bytes;
};

struct vp_times {
	struct vp_accounting *accounting;
	uint64_t window_ns;    /* what is selected of the accounting's window */
	struct vp_span extent; /* from the first to the last moment of that */
	GArray *spans;	       /* vp_span: the selected parts of the extent, sorted and apart */
	/* The readings of the counters, or NULL. They can begin before the extent and end after it.
	 */
	struct vp_counters *counters;
	struct vp_rollup *rollup; /* the counters over the spans */
	GPtrArray *vms;		  /* the selected ones, the busiest first */
	GHashTable *by_pid;	  /* the same */
	bool has_host;		  /* the host is selected too */
	bool has_only_some_cpus;  /* its switch records are those of perf's -C */
	struct vp_exits *exits;	  /* theirs, or NULL if none were recorded */
	unsigned slice_count;	  /* VP_SLICES, or 0 where there is no timeline */

	/* In a profile that a rule of `monitor` has triggered, the part in which the rule held. */
	struct vp_times *incident;
	char *rule;
};

/* These are the steps of analysis.c. The first takes over the accounting, and the caller owns the
 * result. */
struct vp_times *vp_times_new(struct vp_accounting *accounting, unsigned slice_count);
/* Chooses the selection's VMs and times. Fails if it has no time or names an unknown VM. */
int vp_times_select(struct vp_times *times, struct vp_selection *selection, struct vp_error *err);
/* Adds the counters, which may be NULL, to what a trace has given, and works out the rest. */
void vp_times_finish(struct vp_times *times, struct vp_counters *counters,
		     const struct vp_selection *selection);
/* Makes the rollup, as the last step of the analysis. */
void vp_times_roll_up(struct vp_times *times);

/* Drops the VMs, with their exits, that the selection no longer has. */
void vp_times_narrow(struct vp_times *times, const struct vp_selection *selection);
/* Frees the times. It accepts NULL. */
void vp_times_free(struct vp_times *times);
VP_DEFINE_FREEP(vp_times)

/* Returns the times of the VM with that pid, or NULL. */
struct vp_vm_times *vp_times_find(const struct vp_times *times, uint32_t pid);
/* Returns whether any of the time of a VM's vCPUs has a known state. */
static inline bool vp_has_states(const struct vp_vm_times *vm)
{
	return vm->ns[VP_VCPU_GUEST] || vm->ns[VP_VCPU_HOST] || vm->ns[VP_VCPU_WAITING] ||
	       vm->ns[VP_VCPU_ASLEEP];
}

/* Returns whether the recording separates a state's time from the others'. */
static inline bool vp_state_is_known(const struct vp_vm_times *vm, enum vp_vcpu_state state)
{
	return vm->source != VP_TIMES_UNKNOWN &&
	       (state <= VP_VCPU_HOST ? vm->has_guest_time
				      : state != VP_VCPU_ASLEEP || !vm->hides_idle);
}

/* Returns whether the samples give a VM's CPU time. One that ran only where perf did not sample has
 * none. */
static inline bool vp_sampled_time_is_known(const struct vp_times *times,
					    const struct vp_vm_times *vm)
{
	const struct vp_accounting *accounting = times->accounting;
	return accounting->has_time && (vm->vm->total.samples || (accounting->sees_other_programs &&
								  !vm->vm->ran_unsampled));
}

/* Returns whether they give one share of it. */
static inline bool vp_share_is_known(const struct vp_times *times, const struct vp_vm_times *vm,
				     enum vp_share share)
{
	const struct vp_accounting *accounting = times->accounting;
	bool sees_mode = share == VP_SHARE_GUEST_USER
				 ? accounting->sees_user
				 : share == VP_SHARE_OTHER || accounting->sees_kernel;
	return (share < VP_SHARE_VCPU ? accounting->sees_guests : accounting->sees_host) &&
	       (sees_mode || vm->vm->use[share].samples) &&
	       (share > VP_SHARE_VCPU || !vm->samples_hide_host);
}

/* Returns the part of its vCPUs' known time that a VM spent in a state, from 0 to 1. */
double vp_vm_times_share(const struct vp_vm_times *vm, enum vp_vcpu_state state);
/* Returns the time of a slice. */
struct vp_span vp_times_slice(const struct vp_times *times, unsigned index);
/* Returns the slice that a time falls in, or the nearest one. */
unsigned vp_times_slice_at(const struct vp_times *times, uint64_t time);
