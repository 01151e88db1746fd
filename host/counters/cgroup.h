/* The CPU quotas that bind a VM's vCPU threads, in either version of cgroups. */
#pragma once

#include "host/base/base.h"

/* Returns the directories of the cgroups above those threads that have a quota, which the caller
 * frees. Returns NULL if their cgroups cannot be read. `root` is "", except in tests. */
GPtrArray *vp_cgroup_quotas(const char *root, uint32_t pid, const GArray *tids);
/* Gives the nanoseconds for which those cgroups have been throttled, added up over all CPUs.
 * Returns false if one has gone. */
bool vp_cgroup_throttled(const GPtrArray *quotas, uint64_t *ns);
