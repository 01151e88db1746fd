/* Where each distribution keeps its debug files. A guest only chooses a row of this table, so no
 * address of its own is ever shown or contacted. */
#pragma once

#include "common/os_release.h"

struct vp_debug_advice {
	const char *server;   /* its debuginfod, or NULL if it has none */
	const char *packages; /* what its debug packages are called */
};

/* Returns the advice for a system. A derived distribution has builds of its own, so it gets its
 * relative's packages and no server. */
struct vp_debug_advice vp_debug_advice_for(const struct vp_os_release *os);
