/* Ranks those who used the host's CPUs besides the vCPUs, and those who kept vCPUs waiting. */
#pragma once

#include "host/analysis/vm_times.h"

struct vp_ranked {
	char *name;
	uint64_t ns;
};

/* Each of these returns vp_ranked, the largest first and none without time. The caller frees the
 * array. */

/* This one ranks the VM's threads other than its vCPUs, by role. */
GArray *vp_rank_roles(const struct vp_vm_account *vm);
/* This one ranks the host's own programs, without the idle task and the profiler. */
GArray *vp_rank_host_programs(const struct vp_accounting *accounting);
/* This one ranks perf and virt-perf. */
GArray *vp_rank_profiler(const struct vp_accounting *accounting);
/* This one ranks whoever had the CPU while the VM's vCPUs waited for it, but for the profiler. It
 * is empty without switch records. */
GArray *vp_rank_ahead_of(const struct vp_vm_times *vm);

/* Returns the time of all of them together. */
uint64_t vp_ranking_total(const GArray *ranking);
