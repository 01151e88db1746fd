/* Reads two stored profiles into a comparison. */
#pragma once

#include "host/analysis/comparison.h"

/* Compares what is selected of each profile. `with_tree` also keeps the stacks, for a flame graph.
 * On success the caller owns `*out`, which is finished. */
int vp_diff_read(struct vp_selection selections[VP_SIDES], bool with_tree,
		 struct vp_comparison **out, struct vp_error *err);
