/* The events of a recording as a person thinks of them. On a hybrid CPU perf turns one event into
 * one for each kind of core, and the reports put those together again. */
#pragma once

#include "host/perfdata/header.h"

/* Returns the first event of the recording that is `event` or differs from it only in the kind of
 * core that it counts on. */
const struct vp_evsel *vp_evsel_on_first_core(const struct vp_header *h,
					      const struct vp_evsel *event);
/* Returns whether the recording has this event for several kinds of core. */
bool vp_evsel_is_hybrid(const struct vp_header *h, const struct vp_evsel *event);
/* Returns the event's name, or where the recording has none, what perf calls it. The caller frees
 * it. */
char *vp_evsel_name(const struct vp_evsel *event);
/* Returns "cycles:HG" for "cpu_core/cycles/HG", and a copy of any name without a kind of core. The
 * caller frees it. */
char *vp_evsel_name_without_core(const char *name);
/* Returns whether the event counts all the cycles in which a CPU is not halted. */
bool vp_evsel_counts_cycles(const struct vp_evsel *event);
/* Returns how often perf opened the event, which for the whole host is once on each CPU. */
unsigned vp_evsel_host_ids(const struct vp_header *h, const struct vp_evsel *event);
/* Returns the number of the host's CPUs, or 0 if the recording does not say. */
uint32_t vp_online_cpus(const struct vp_header *h);

/* Returns whether the event stops while a guest runs. Older kernels ignore that for a clock. */
static inline bool vp_evsel_counts_only_host(const struct vp_evsel *event)
{
	return event->attr.exclude_guest && event->attr.type != PERF_TYPE_SOFTWARE;
}
