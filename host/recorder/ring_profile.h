/* Makes an ordinary profile of what a ring holds. */
#pragma once

#include "host/resolve/stats.h"

/* Of a live ring it takes the kept time that ends with the present interval, and waits for that.
 * Of one that was left it takes all. It fills `model` and `stats` as an injection does. */
int vp_ring_save_profile(const char *ring, const char *output, struct vp_model *model,
			 struct vp_stats *stats, struct vp_error *err);
/* Does the same for the kept time that ends at `until`, unless that is 0. */
int vp_ring_save_until(const char *ring, uint64_t until, const char *output, struct vp_model *model,
		       struct vp_stats *stats, struct vp_error *err);
