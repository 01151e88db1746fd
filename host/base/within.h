/* Puts a limit on calls that have none of their own. */
#pragma once

#include "host/base/base.h"

/* Runs `work` on each item at once, each in a thread. `finished[i]` says whether it ended within
 * the limit; an item that did not is still in use and must never be freed. */
void vp_each_within(uint64_t limit_ns, void (*work)(void *), void *const *items, size_t count,
		    bool *finished);
