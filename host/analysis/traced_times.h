/* The vCPUs' states and exits, as a recording's switch records and tracepoints give them. */
#pragma once

#include "host/analysis/vm_times.h"

/* Reads the profile a second time, since only the accounting's end tells whose thread is whose.
 * `first` has been read to its end. A pipe gives nothing. */
int vp_times_add_trace(struct vp_times *times, const struct vp_reader *first,
		       const struct vp_selection *selection, struct vp_error *err);
