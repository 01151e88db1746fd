/* A line on the terminal that shows how far a long job is. */
#pragma once

#include "host/base/base.h"

struct vp_progress {
	uint64_t next_update; /* VP_FOREVER where nobody would see it */
	bool shown;
};

struct vp_progress vp_progress_start(void);
/* A `total` of 0 is unknown. */
void vp_progress_show(struct vp_progress *p, uint64_t bytes, uint64_t total);
void vp_progress_end(struct vp_progress *p);
