/* What /proc says about the process of a VM. */
#pragma once

#include "host/base/base.h"

/* These return the pids of all processes, and the tids of one, as uint32_t. */
GArray *vp_processes(void);
GArray *vp_process_threads(uint32_t pid);
/* Returns the pids that hold a KVM VM, as uint32_t. It takes root to see those of other users. */
GArray *vp_kvm_processes(void);
/* Returns the pid of the process that has this thread, or 0 if there is none. */
uint32_t vp_process_of_thread(uint32_t tid);
/* Returns the process's real uid, or UINT32_MAX. */
uint32_t vp_process_uid(uint32_t pid);
/* Returns true if both processes are in one pid namespace. */
bool vp_processes_share_pids(uint32_t a, uint32_t b);
/* Returns true unless the process is in virt-perf's own pid namespace. */
bool vp_process_is_contained(uint32_t pid);
/* Returns true if the process is contained, and root or this user has made its container. */
bool vp_process_is_in_pod(uint32_t pid);
/* Returns the strings of "cmdline" or "environ", for g_strfreev(). There may be none. */
char **vp_process_strings(uint32_t pid, const char *file);
/* Returns how many of the process's descriptors lead to what matches a glob pattern. */
unsigned vp_process_descriptors(uint32_t pid, const char *pattern);
/* Puts each vCPU thread's tid at the index that its name gives. Gaps between them stay 0. */
void vp_process_vcpu_tids(uint32_t pid, GArray *tids);
/* Returns the number of vCPU descriptors that the process holds. */
unsigned vp_process_vcpu_count(uint32_t pid);
/* Returns the nanoseconds that these threads have so far run, or waited for a CPU. */
uint64_t vp_process_demand(uint32_t pid, const GArray *tids);
