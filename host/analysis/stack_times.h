/* When each stack of a tree was sampled, by slices of the selected time. */
#pragma once

#include "host/analysis/stack_tree.h"

struct vp_slice_count {
	uint32_t slice; /* the first of those that it covers */
	uint32_t samples;
	uint64_t period;
};

struct vp_stack_times;

/* The caller owns the result; vp_stack_times_free() accepts NULL. */
struct vp_stack_times *vp_stack_times_new(void);
void vp_stack_times_free(struct vp_stack_times *times);
VP_DEFINE_FREEP(vp_stack_times)

/* Counts one sample whose stack ends at `node`. */
void vp_stack_times_add(struct vp_stack_times *times, const struct vp_tree_node *node,
			unsigned slice, uint64_t period);
/* Returns how many slices each count covers. That grows as the counts become too many, and is 0
 * once they have all been given up. */
unsigned vp_stack_times_step(const struct vp_stack_times *times);
/* Returns the vp_slice_count of a node, or NULL if it has none. They stay the object's. */
const GArray *vp_stack_times_of(const struct vp_stack_times *times,
				const struct vp_tree_node *node);
