/* The system's perf. */
#pragma once

#include "host/base/base.h"

/* $PERF, else the one in PATH. On success the caller owns `*path`. */
int vp_perf_find(char **path, struct vp_error *err);
/* Runs perf and waits for it. `output`, which may be NULL, gets its stdout; an error holds its
 * stderr. */
int vp_perf_run(const char *const *arguments, char **output, struct vp_error *err);
/* Whether an event may be sampled on a whole CPU, or with `cpu` at -1 in this process. */
bool vp_perf_can_open(uint32_t type, uint64_t config, int cpu);
/* An event that samples the CPU, in guests too. */
const char *vp_perf_default_event(void);
/* Where perf keeps its build-id cache. */
char *vp_perf_cache_dir(void);
