/* Tells the user which files cost a VM the most real names, and how to get those. */
#pragma once

#include "host/resolve/stats.h"

/* `profile` is the output's path, for the commands that it suggests. */
void vp_say_missing_names(const struct vp_guest_stats *stats, const char *profile);

#define VP_DEBUG_DIR_OPTION(place) \
	VP_TEXTS("debug-dir", place, "Find debug files here, by build-id", "DIR")
