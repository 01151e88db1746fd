/* What /proc says about the process of a VM. */
#pragma once

#include "host/base/base.h"

/* Returns the pids that hold a KVM VM, as uint32_t. It takes root to see those of other users. */
GArray *vp_kvm_processes(void);
/* Returns the pid of the process that has this thread, or 0 if there is none. */
uint32_t vp_process_of_thread(uint32_t tid);
/* Returns a copy of the value that follows an option on the command line, or NULL. */
char *vp_process_option(uint32_t pid, const char *option);
/* Returns the only process with that option and value, or 0. */
uint32_t vp_process_with_option(const char *option, const char *value);
/* Returns a copy of the name in QEMU's -name, or NULL. */
char *vp_process_vm_name(uint32_t pid);
/* Puts each vCPU thread's tid at the index that its name gives. Gaps between them stay 0. */
void vp_process_vcpu_tids(uint32_t pid, GArray *tids);
/* Returns the number of vCPU descriptors that the process holds. */
unsigned vp_process_vcpu_count(uint32_t pid);
/* Returns the nanoseconds that these threads have so far run, or waited for a CPU. */
uint64_t vp_process_demand(uint32_t pid, const GArray *tids);
