/* What /proc says about the process of a VM. */
#pragma once

#include "host/base/base.h"

/* The pids that hold a KVM VM, as uint32_t, in order. It takes root to see those of other users. */
GArray *vp_kvm_processes(void);
/* The value that follows an option on the command line, or NULL. */
char *vp_process_option(uint32_t pid, const char *option);
/* The only process with that option and value, or 0. */
uint32_t vp_process_with_option(const char *option, const char *value);
/* From QEMU's -name, or NULL. */
char *vp_process_vm_name(uint32_t pid);
/* Fills the array by vCPU number, if the threads' names tell. */
void vp_process_vcpu_tids(uint32_t pid, GArray *tids);
unsigned vp_process_vcpu_count(uint32_t pid);
