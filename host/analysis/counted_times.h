/* The VMs' figures, as the kernel's counters in a profile give them. */
#pragma once

#include "host/analysis/vm_times.h"

/* The counters replace the vCPUs' states, unless a whole trace has given those. */
void vp_times_add_counters(struct vp_times *times, const struct vp_counters *counters,
			   const struct vp_selection *selection);
