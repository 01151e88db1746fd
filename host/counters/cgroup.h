/* A VM's cgroups, and the CPU quotas that bind its vCPUs in either version of cgroups. */
#pragma once

#include "host/base/base.h"

/* Returns the directories of the cgroups above those threads that have a quota, which the caller
 * frees. Returns NULL if their cgroups cannot be read. `root` is "", except in tests. */
GPtrArray *vp_cgroup_quotas(const char *root, uint32_t pid, const GArray *tids);
/* Gives a cgroup's CPU time for each period. Returns false if it has no quota. */
bool vp_cgroup_quota(const char *directory, uint64_t *quota_ns, uint64_t *period_ns);
/* Gives the time for which a cgroup has been throttled, added up over all CPUs. Returns false if it
 * has gone. */
bool vp_cgroup_throttled(const char *directory, uint64_t *ns);
/* Returns a copy of the directory of the cgroup of version 2 that has all of a VMM's threads, or
 * NULL if that is the root. Without a manager it may have other programs too. */
char *vp_cgroup_of_vm(const char *root, uint32_t pid);
/* Returns a copy of the systemd unit of the process with that directory in /proc, or of "". */
char *vp_cgroup_unit(const char *process);
