/* What vp_memory_source offers beyond its row in the table of sources. */
#pragma once

#include "host/source/source.h"

/* Makes an open source use this watchdog instead of its context's. A watchdog serves one thread, so
 * call this when another thread takes the source over. */
void vp_memory_source_set_watchdog(void *state, struct vp_watchdog *watchdog);
