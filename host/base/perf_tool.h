/* The system's perf, and what the host lets it sample. */
#pragma once

#include "host/base/base.h"

#define VP_PERF_RELEASE(major, minor) ((major)*1000U + (minor))

/* Finds $PERF, or else the perf in PATH. On success the caller owns `*path`. */
int vp_perf_find(char **path, struct vp_error *err);
/* Runs perf and waits for it. On success the caller owns `*output`, which is perf's stdout, unless
 * `output` is NULL. If perf fails, the error holds the start of its stderr. */
int vp_perf_run(const char *const *arguments, char **output, struct vp_error *err);
/* Returns the text of `perf record -h`, or "" if perf cannot be run. perf is asked only once. */
const char *vp_perf_record_usage(void);
/* Returns whether the program describes itself as perf does. A wrapper around perf may not. */
bool vp_perf_answers(void);
/* Returns whether perf is known to be unable to show the samples of several guests. */
bool vp_perf_lacks_guests(void);
/* Returns whether `perf record` takes --control. */
bool vp_perf_has_control(void);
/* Returns the VP_PERF_RELEASE() that a version such as "6.12.9" starts with, or 0. */
unsigned vp_perf_release_of(const char *version);
/* Returns perf's version, such as "6.12.9", or "" if it gives none. perf is asked only once. */
const char *vp_perf_version(void);
/* Fails if perf is only a distribution's script, which finds no real one for the running kernel. */
int vp_perf_check_installed(struct vp_error *err);
/* Returns whether an event may be sampled on a whole CPU, or with `cpu` at -1 in this process. */
bool vp_perf_can_open(uint32_t type, uint64_t config, int cpu);
/* Returns whether the kernel has that tracepoint, and lets this user see it. */
bool vp_has_tracepoint(const char *system, const char *name);
/* Returns whether KVM hands the PMU to its guests. The kernel then refuses a hardware event that
 * includes guests, or refuses to start a VM while one is open. `modules` is VP_SYS_MODULE. */
bool vp_pmu_is_mediated(const char *modules);
#define VP_SYS_MODULE "/sys/module"
/* Returns the best event that samples the CPU in guests too. */
const char *vp_perf_default_event(void);
/* Returns the directory of perf's build-id cache, which the caller frees. */
char *vp_perf_cache_dir(void);
