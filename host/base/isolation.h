/* The CPUs that the host keeps free of interruptions, as for real-time guests. */
#pragma once

#include "host/base/base.h"

struct vp_isolation {
	/* These are lists such as "0-1,4". Both are NULL unless some online CPU is isolated. */
	char *isolated, *housekeeping;
	/* Some CPU is nohz_full. While any event samples at a frequency, on whichever CPU, the
	 * kernel keeps the tick running on all of them, because it adjusts periods from the tick.
	 */
	bool is_tickless;
	uint64_t cpu_hz; /* about how many cycles a busy CPU counts in a second */
};

/* Returns what the sysfs at `sys` says, for the caller to clear. */
struct vp_isolation vp_isolation_read(const char *sys);
/* Frees the lists. */
void vp_isolation_clear(struct vp_isolation *isolation);
