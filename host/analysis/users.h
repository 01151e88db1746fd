/* Ranks who used the host's CPUs besides the vCPUs, and who stood in their way. */
#pragma once

#include "host/analysis/vm_times.h"

struct vp_user {
	char *name;
	uint64_t ns;
};

/* Each of these returns vp_user, the largest first and none without time. The caller frees the
 * array. */

/* The VM's threads other than its vCPUs, by role. */
GArray *vp_users_by_role(const struct vp_vm_account *vm);
/* The host's own programs, without the idle task and the profiler. */
GArray *vp_users_of_host(const struct vp_accounting *accounting);
/* perf and virt-perf. */
GArray *vp_users_of_profiler(const struct vp_accounting *accounting);
/* Whoever had the CPU while the VM's vCPUs waited for it, but for the profiler. It takes switch
 * records. */
GArray *vp_users_ahead_of(const struct vp_vm_times *vm);

/* Returns the time of all of them together. */
uint64_t vp_users_total(const GArray *users);
