/* Compares two profiles by the names of their VMs, processes and functions, which outlast a
 * restart.
 *
 * The profiles may be of different lengths, so every figure is a rate: nanoseconds, or exits, in
 * each second of the window. If one profile has no times, CPU time is in parts per billion of its
 * samples instead. */
#pragma once

#include "host/analysis/stack_tree.h"
#include "host/analysis/vm_times.h"

enum vp_side {
	VP_BEFORE,
	VP_AFTER,
	VP_SIDES
};

enum vp_level {
	VP_LEVEL_VM,
	VP_LEVEL_PROCESS,
	VP_LEVEL_FUNCTION,
	VP_LEVELS
};

enum vp_measure {
	VP_MEASURE_GUEST,
	VP_MEASURE_HOST,
	VP_MEASURE_WAITING,
	VP_MEASURE_EXITS,
	VP_MEASURES
};

/* A name is NULL below the row's level. */
struct vp_change {
	enum vp_level level;
	char *names[VP_LEVELS];
	double rates[VP_SIDES][VP_MEASURES];
	bool is_known[VP_SIDES][VP_MEASURES];
};

struct vp_comparison {
	GPtrArray *changes; /* by level, and then the largest first */
	bool is_by_time;
	uint64_t window_ns[VP_SIDES];
	/* The events "before" and "after", with rates as their periods and frames without files. */
	struct vp_stack_tree *tree;
};

/* One profile, whose `stacks` are joined ones of the event that samples the CPU. */
struct vp_compared {
	const struct vp_times *times;
	struct vp_tree_event *stacks;
};

/* The caller owns the result; vp_comparison_free() accepts NULL. */
struct vp_comparison *vp_comparison_new(const struct vp_compared sides[VP_SIDES]);
void vp_comparison_free(struct vp_comparison *comparison);
VP_DEFINE_FREEP(vp_comparison)

/* Returns whether both profiles can tell a measure of that row. */
bool vp_change_has(const struct vp_change *change, enum vp_measure measure);
