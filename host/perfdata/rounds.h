/* perf sorts records by time as it reads. At each FINISHED_ROUND it delivers those up to the
 * newest time of the round before, and anything older that comes later is out of order. */
#pragma once

#include "host/base/base.h"

struct vp_rounds {
	uint64_t newest, newest_before; /* of all records; and as of the last round's end */
	uint64_t delivered;		/* no later record should be older than this */
};

/* Takes note of a record's time. */
static inline void vp_rounds_see(struct vp_rounds *rounds, uint64_t time)
{
	if (time > rounds->newest && time != VP_FOREVER)
		rounds->newest = time;
}

/* Takes note of a FINISHED_ROUND. */
static inline void vp_rounds_finish(struct vp_rounds *rounds)
{
	rounds->delivered = rounds->newest_before;
	rounds->newest_before = rounds->newest;
}
