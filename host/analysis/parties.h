/* Whom a thread's CPU time is charged to. The threads of one party have one remedy. */
#pragma once

#include "host/analysis/accounting.h"

#define VP_AGENT_COMM "virt-perf-agent"

enum vp_party_kind {
	VP_PARTY_VCPUS,
	VP_PARTY_VMM, /* a VM's other threads */
	VP_PARTY_PROGRAM,
	VP_PARTY_KERNEL, /* threads of one kind, such as the kworkers */
	VP_PARTY_PROFILER,
	VP_PARTY_IDLE,
	VP_PARTY_UNKNOWN,
};

struct vp_party {
	enum vp_party_kind kind;
	char *name; /* a VM's label, or "host/" and a program's name */
	const struct vp_vm_account *vm;
	uint32_t pid;	    /* of the busiest of a program's processes */
	bool is_management; /* such as libvirt's daemon, which works when virt-perf plugs a channel
			     */
	const char *remedy; /* against the kernel's threads, where there is one */
};

/* Gives each thread its party. The threads must know their VMs, and those their labels. */
void vp_parties_assign(struct vp_accounting *accounting);
/* Returns the party of the idle task, or that of a thread which the recording does not show. */
const struct vp_party *vp_party_of_nobody(bool is_idle);
/* Frees a party. */
void vp_party_free(void *party);
