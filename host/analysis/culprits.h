/* Divides the time that a VM's vCPUs waited for a CPU among those who had it.
 *
 * Switch records give that exactly. Otherwise a vCPU's wait is put on the CPUs where it was, and
 * there divided by the samples of the other threads. Nobody is charged with more than they ran on
 * that CPU, so a wait can stay unexplained. */
#pragma once

#include "host/analysis/parties.h"
#include "host/analysis/vm_times.h"

struct vp_culprit {
	const struct vp_party *party;
	uint64_t ns;
	uint64_t own_ns; /* without what the profiler or a quota caused */
};

enum vp_wait_cause {
	VP_WAIT_UNEXPLAINED,
	VP_WAIT_UNSEEN, /* the recording does not show who else ran */
	VP_WAIT_PROFILER,
	VP_WAIT_QUOTA,
	VP_WAIT_ITSELF,
	VP_WAIT_NEIGHBOUR,
	VP_WAIT_NEIGHBOURS, /* together they explain most of it, and no one does alone */
};

struct vp_blame {
	enum vp_wait_cause cause;
	uint64_t lost_ns; /* the wait, without the profiler's part and a quota's */
	const struct vp_culprit
		*most;	  /* the largest among those that the cause stands for, or NULL */
	uint64_t most_ns; /* behind that one, and behind the other threads of its VM */
};

/* Fills in each VM's `culprits`, `quota_ns` and `profiler_wait_ns`. Its states must be known. */
void vp_culprits_find(struct vp_times *times);
/* Returns what explains most of a VM's wait, without the profiler's part and a quota's. */
struct vp_blame vp_blame_others(const struct vp_vm_times *vm);
/* Returns what explains most of all its wait. */
struct vp_blame vp_blame(const struct vp_vm_times *vm);
