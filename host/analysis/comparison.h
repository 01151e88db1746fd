/* Compares two profiles by the names of their VMs, processes and functions, which outlast a
 * restart.
 *
 * The profiles may be of different lengths, so every figure is a rate: nanoseconds, or exits, in
 * each second of the window. If one profile has no times, CPU time is in parts per billion of its
 * samples instead. */
#pragma once

#include "host/analysis/counter_changes.h"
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

/* A name is NULL below the row's level. The names belong to the comparison. */
struct vp_change {
	const char *names[VP_LEVELS];
	double rates[VP_SIDES][VP_MEASURES];
	bool is_known[VP_SIDES][VP_MEASURES];
	enum vp_level level;
};

struct vp_comparison {
	GPtrArray *changes; /* once it is finished, by level and then the largest first */
	/* Once it is finished, the vp_counter_changes() of each VM that both have, by its label. */
	GHashTable *counters;
	bool is_by_time;
	uint64_t window_ns[VP_SIDES];
	/* The events "before" and "after", with rates as their periods and frames without files. It
	 * is NULL unless it was asked for. */
	struct vp_stack_tree *tree;

	/* The rest belongs to comparison.c. */
	const struct vp_times *times[VP_SIDES];
	GHashTable *names, *rows;
};

/* The times need their states, and are borrowed until the comparison is finished. The caller owns
 * the result; vp_comparison_free() accepts NULL. */
struct vp_comparison *vp_comparison_new(const struct vp_times *before, const struct vp_times *after,
					bool with_tree);
void vp_comparison_free(struct vp_comparison *c);
VP_DEFINE_FREEP(vp_comparison)
/* Adds one profile's joined stacks of the event that samples the CPU. They may be freed afterwards,
 * so only one profile's stacks need be in memory at a time. */
void vp_comparison_add(struct vp_comparison *c, enum vp_side side, const struct vp_stack_tree *tree,
		       const struct vp_tree_event *stacks);
/* Settles what is known of each row, and sorts the rows. Call it after adding both sides. */
void vp_comparison_finish(struct vp_comparison *c);

/* Returns whether both profiles have a measure of that row. */
bool vp_change_has(const struct vp_change *change, enum vp_measure measure);
