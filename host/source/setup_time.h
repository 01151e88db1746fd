/* Adds up the time for which a worker has kept its guest or VMM busy with setting up or leaving:
 * hot-plugging, deploying, and reading the kernel's symbols and the processes. The load of that
 * time is the profiler's own. Any thread may use it, and it begins as zeros. */
#pragma once

#include "host/base/base.h"

struct vp_setup_time {
	GMutex lock;
	uint64_t sum, began; /* `began` is 0 unless work is going on */
};

/* These start and stop the count. Each does nothing if it is repeated, or if `t` is NULL. */
void vp_setup_time_begin(struct vp_setup_time *t);
void vp_setup_time_end(struct vp_setup_time *t);
/* Returns the time so far, with the work that is going on. */
uint64_t vp_setup_time_ns(struct vp_setup_time *t);
