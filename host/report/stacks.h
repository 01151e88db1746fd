/* Reads a profile's stacks: in process, or through perf where only that can unwind them. */
#pragma once

#include "host/analysis/selection.h"
#include "host/analysis/stack_tree.h"

/* Reads every selected sample into a tree, which the caller owns on success. */
int vp_read_stack_tree(struct vp_selection *selection, struct vp_stack_tree **out,
		       struct vp_error *err);
