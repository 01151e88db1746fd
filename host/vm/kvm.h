/* What KVM itself says of a VM, in debugfs. Only root can read that, and only x86 has vCPUs there.
 */
#pragma once

#include "host/base/base.h"

#define VP_KVM_DEBUGFS "/sys/kernel/debug/kvm"

/* Returns a copy of the path of the process's VM under `debugfs`, or NULL unless it has one VM. */
char *vp_kvm_directory(const char *debugfs, uint32_t pid);
/* Returns the ids of the VM's vCPUs in rising order, as uint32_t. On x86 they are the APIC ids, so
 * they can have gaps. `directory` may be NULL. */
GArray *vp_kvm_vcpu_ids(const char *directory);
/* Returns the thread of the process that runs that vCPU, or 0. Linux shows it from 6.0 on. */
uint32_t vp_kvm_vcpu_tid(const char *directory, uint32_t id, uint32_t pid);

/* Reads one of the VM's counters, added up over its vCPUs. `directory` may be NULL. */
bool vp_kvm_counter(const char *directory, const char *name, uint64_t *out);

/* A vCPU's TSC is (the host's * ratio >> fraction_bits) + offset, modulo 2^64. */
struct vp_kvm_tsc {
	uint64_t offset, ratio, fraction_bits;
};

/* Reads how a vCPU's TSC follows from the host's at present. Returns false if KVM does not show it.
 */
bool vp_kvm_vcpu_tsc(const char *directory, uint32_t id, struct vp_kvm_tsc *out);
