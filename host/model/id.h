/* Stable ids. Pruning frees objects and their addresses come back, so whoever remembers an object
 * remembers its id. */
#pragma once

#include <stdint.h>

/* Returns a number above 0 that no other object has had. */
uint64_t vp_new_id(void);
