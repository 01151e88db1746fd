/* Adjusts the value of perf's -e option. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct vp_event_policy {
	const char *rate;  /* a term such as "freq=99" for each event that samples, or NULL */
	bool mediated_pmu; /* hardware events must leave guests out */
	/* Unless `hz` is 0, it replaces `rate`: each clock and hardware event gets a fixed period
	 * that gives about that many samples in a second of `cpu_hz` cycles. */
	uint64_t hz, cpu_hz;
};

/* Returns false if the list has a tracepoint, a breakpoint or a hardware trace, which -F would thin
 * out. */
bool vp_events_take_a_rate(const char *events);
/* Returns the list with HG on each event that does not say where it counts, since perf would leave
 * guests out. Tracepoints, breakpoints and hardware traces stay as they are. The caller frees the
 * result. `*has_hardware` is set if the list has an event of a PMU, and else left alone. */
char *vp_events_for_guests(const char *events, const struct vp_event_policy *policy,
			   bool *has_hardware);
