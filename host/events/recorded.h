/* What kinds of events a recording has, as its header and its records show. */
#pragma once

#include "host/perfdata/kvm_trace.h"

struct vp_recorded {
	bool has_exit_events, only_some_exits;
	bool exits; /* every exit and every entry */
	bool switches, wakeups, mmio, userspace_exits, wfe;
	bool has_tracepoints; /* of any kind */
	const char *filter;   /* of the threads whose exits were traced; NULL for all */
	/* Where the switch records are from. With neither, they are of some threads. */
	bool all_cpus;	/* so a thread without events did not run */
	bool some_cpus; /* so a thread may run where nothing is recorded */
	bool is_arm64;
	/* Only perf can make out its stacks: from copies of the stack, branch records or a
	 * processor trace, or from records that are newer than this program. See script.h. */
	bool needs_perf_for_stacks;

	/* The rest belongs to recorded.c. */
	bool is_open_on_all_cpus, has_own_index, has_long_index;
};

/* Returns what a header shows. `trace` may be NULL. */
struct vp_recorded vp_recorded_of(const struct vp_header *h, const struct vp_kvm_trace *trace);
/* Adds what a record shows. Samples show nothing, and may be left out. */
void vp_recorded_see(struct vp_recorded *recorded, const struct vp_header *h,
		     const struct vp_kvm_trace *trace, const struct vp_record *record);
