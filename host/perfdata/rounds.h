/* perf sorts records by time as it reads. At each FINISHED_ROUND it delivers those up to the
 * newest time of the round before, and anything older that comes later is out of order. */
#pragma once

#include "host/base/base.h"

struct vp_rounds {
	uint64_t newest, newest_before; /* of all records; and as of the last round's end */
	uint64_t delivered;		/* no later record should be older than this */
};

static inline void vp_rounds_see(struct vp_rounds *rounds, uint64_t time)
{
	if (time > rounds->newest && time != VP_FOREVER)
		rounds->newest = time;
}

static inline void vp_rounds_finish(struct vp_rounds *rounds)
{
	rounds->delivered = rounds->newest_before;
	rounds->newest_before = rounds->newest;
}

/* Puts fixed-size items, whose first field is their time, in order as rounds end. */
typedef void (*vp_deliver_fn)(const void *item, void *context);
void vp_rounds_deliver(GArray *queue, uint64_t up_to, vp_deliver_fn deliver, void *context);
