/* The forms in which a tree of stacks is written. */
#pragma once

#include "host/report/stack_tree.h"

void vp_write_folded(struct vp_tree_event *event, struct vp_buffer *out);
void vp_write_pprof(const struct vp_stack_tree *tree, struct vp_tree_event *event,
		    struct vp_buffer *out);
/* The page holds every event, and opens on `first`. */
void vp_write_flame(const struct vp_stack_tree *tree, const struct vp_tree_event *first,
		    const char *title, struct vp_buffer *out);
