/* The code that a JIT has logged with times, as in a jitdump.
 *
 * perf knows symbols only by their place in a file. So each function gets a place in the table of
 * the JIT's perf map, far above any real address, and each load is a map of that place. */
#pragma once

#include "host/model/clock.h"
#include "host/model/dso.h"
#include "host/model/maps.h"

/* Adds a list of CODE_LOADS to symbols that `dso` alone is to have. Times are mapped by `clock`,
 * and code that was replaced before `since` is not kept. Returns false if the list is malformed. */
bool vp_code_loads_decode(struct vp_cursor list, const struct vp_clock *clock, uint64_t since,
			  struct vp_dso *dso, struct vp_symbols *symbols);
/* Narrows a mapping of a JIT's memory to the code that was at an address at a time. Where no load
 * covers the address, the perf map's addresses stay in force. Any other mapping is left as it is.
 */
void vp_code_loads_narrow(struct vp_mapping *mapping, uint64_t address, uint64_t time);
