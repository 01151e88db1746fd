/* Says what slows a VM down, with the evidence and the usual remedy. virt-perf-summary(1) gives the
 * rules. */
#pragma once

#include "host/analysis/vm_times.h"

struct vp_vm_finding {
	const struct vp_vm_times *vm;
	const char *kind;		  /* a word of the JSON */
	uint64_t lost_ns;		  /* of its vCPUs' time */
	char *text;			  /* one sentence */
	const struct vp_party *neighbour; /* that explains most of a wait, or NULL */
};

/* Returns the findings of all VMs, the costliest first. The caller frees the array. */
GArray *vp_vm_findings(const struct vp_times *times);
