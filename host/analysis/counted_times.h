/* The VMs' figures, as the kernel's counters in a profile give them. */
#pragma once

#include "host/analysis/vm_times.h"

/* The counters replace the vCPUs' states, unless a whole trace has given those. `directory` may be
 * NULL, or lack the table. */
int vp_times_add_counters(struct vp_times *times, const char *directory,
			  const struct vp_selection *selection, struct vp_error *err);
