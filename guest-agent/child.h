/* Runs work that may hang or crash in a process of its own. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* True if `work` returned 0 within `limit_ns`. */
bool vp_run_child(int (*work)(void *), void *context, uint64_t limit_ns);
