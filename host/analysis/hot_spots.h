/* Flattens a tree of stacks into the lists that `top` shows. */
#pragma once

#include "host/analysis/stack_tree.h"

enum vp_hot_list {
	VP_HOT_PROCESSES, /* the guest's, and the VMM's threads */
	VP_HOT_IN_GUEST,  /* functions, by their own samples */
	VP_HOT_ON_HOST,
	VP_HOT_LISTS
};

struct vp_hot_spot {
	const struct vp_tree_frame *frame;
	double share; /* of all the VM's samples, from 0 to 1, weighed by their periods */
};

/* Returns the vp_hot_spot items of the VM with that label, the hottest first. The caller frees the
 * array, before the tree. */
GArray *vp_hot_spots(struct vp_tree_event *event, const char *vm, enum vp_hot_list list);
