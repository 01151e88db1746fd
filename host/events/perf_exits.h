/* The part of perf's command that --exits adds: tracepoints, their filter, and larger rings. */
#pragma once

#include "host/base/base.h"

/* Returns a filter that leaves out the vCPUs of the VMs that were not chosen, or NULL if every VM
 * has to be traced. The caller frees it. */
char *vp_exits_filter(const GPtrArray *vms);
/* Appends the events to perf's arguments. `filter` may be NULL. */
void vp_exits_add_events(const char *filter, GPtrArray *argv);

/* Returns how many bytes perf's rings may take together, given this host's memory and this user's
 * limit on locked memory. */
uint64_t vp_ring_budget(void);
/* Returns the bytes for each of that many rings, or 0 if the budget allows only perf's default. */
uint64_t vp_ring_size(uint64_t budget, unsigned rings);
