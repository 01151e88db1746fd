/* The forms in which a tree of stacks is written. */
#pragma once

#include "host/analysis/stack_tree.h"

/* Saves one line for each stack of the event, which ends with its weight, as vp_save_output() does.
 */
int vp_save_folded(struct vp_tree_event *event, enum vp_weight weight, const char *path,
		   struct vp_error *err);
/* Appends a gzipped pprof profile. It holds periods beside the counts where they say more. */
void vp_write_pprof(const struct vp_stack_tree *tree, struct vp_tree_event *event,
		    enum vp_weight weight, struct vp_buffer *out);
