/* Makes an ordinary profile of what a ring holds. */
#pragma once

#include "host/resolve/stats.h"

/* From a live ring it takes the kept time that ends at `until`, or with 0 at the end of the present
 * interval, and waits for that. From a ring that was left it takes all. It fills `model` and
 * `stats` as an injection does. */
int vp_ring_save_until(const char *ring, uint64_t until, const char *output, struct vp_model *model,
		       struct vp_stats *stats, struct vp_error *err);
