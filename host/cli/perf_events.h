/* Adjusts the value of perf's -e option. */
#pragma once

#include <stdbool.h>

struct vp_event_policy {
	const char *rate;  /* a term such as "freq=99" for each event that samples, or NULL */
	bool mediated_pmu; /* hardware events must leave guests out */
};

/* Returns the list with HG on each event that does not say where it counts, since perf would leave
 * guests out. Tracepoints, breakpoints and hardware traces stay as they are. The caller frees the
 * result. `*has_hardware` is set if the list has an event of a PMU, and else left alone. */
char *vp_events_for_guests(const char *events, const struct vp_event_policy *policy,
			   bool *has_hardware);
