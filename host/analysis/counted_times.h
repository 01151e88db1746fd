/* The VMs' figures, as the kernel's counters in a profile give them. */
#pragma once

#include "host/analysis/vm_times.h"

/* Adds the counters' figures to the selected VMs, and to the accounts of all. Returns the time in
 * which the host's CPUs were not idle. */
struct vp_figure vp_times_add_counters(struct vp_times *times, const struct vp_counters *counters,
				       const struct vp_selection *selection);
