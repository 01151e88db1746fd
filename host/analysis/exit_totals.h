/* Adds up rows of exits, whether they come from a profile's table or have just been counted. */
#pragma once

#include "host/analysis/exits.h"

/* What rows can be grouped by, besides their VM. */
enum vp_exit_grouping {
	VP_BY_REASON = 1,
	VP_BY_PROCESS = 2,
	VP_BY_FUNCTION = 4,
	VP_BY_CAUSE = 8,
	VP_BY_CATEGORY = 16,
	VP_BY_EVERYTHING = 31,
};

/* The strings are those of the rows. Each is NULL if it is unknown or not grouped by. */
struct vp_exit_total {
	uint32_t machine_pid;
	const char *vm, *reason, *process, *function, *cause, *category;
	bool in_kernel, by_profiler;

	uint64_t count, to_vmm, time_ns, handling_ns, waiting_ns;
	bool has_states; /* else all of the time stands as handling */
	bool has_waiting, has_to_vmm;
};

/* Returns the totals of the halts, or of the other exits, the costliest first. `grouping` joins
 * values of vp_exit_grouping. `exits` may be NULL. The caller frees the array. */
GPtrArray *vp_exit_totals(const struct vp_exits *exits, unsigned grouping, bool halts);
