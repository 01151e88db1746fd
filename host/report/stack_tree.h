/* The samples of a profile as one tree for each event: VM or host, then process, then stack. */
#pragma once

#include "host/base/base.h"

/* flame.html knows these by number. */
enum vp_frame_kind {
	VP_FRAME_GROUP,
	VP_FRAME_HOST_KERNEL,
	VP_FRAME_HOST_USER,
	VP_FRAME_GUEST_KERNEL,
	VP_FRAME_GUEST_USER
};

#define VP_TREE_GROUP_LEVELS 2

struct vp_tree_frame {
	enum vp_frame_kind kind;
	uint32_t index;
	char *name;
};

struct vp_tree_node {
	const struct vp_tree_node *parent;
	const struct vp_tree_frame *frame; /* NULL at the root */
	uint64_t own_samples;
	GSList *children;
};

struct vp_tree_event {
	char *name;
	struct vp_tree_node root;
};

struct vp_stack_tree {
	GPtrArray *events, *frames;
	GHashTable *frame_set, *nodes;
};

struct vp_stack_tree *vp_stack_tree_new(void);
void vp_stack_tree_free(struct vp_stack_tree *tree);
VP_DEFINE_FREEP(vp_stack_tree)
struct vp_tree_event *vp_stack_tree_event(struct vp_stack_tree *tree, const char *name);
const struct vp_tree_frame *vp_stack_tree_frame(struct vp_stack_tree *tree, enum vp_frame_kind kind,
						const char *name);
struct vp_tree_node *vp_stack_tree_child(struct vp_stack_tree *tree, struct vp_tree_node *parent,
					 const struct vp_tree_frame *frame);
/* An event by its name, with or without modifiers. NULL means the first. */
int vp_stack_tree_choose(const struct vp_stack_tree *tree, const char *name,
			 struct vp_tree_event **event, struct vp_error *err);

/* Parents before children, and children by name. The root, at depth 0, is left out. */
typedef void (*vp_node_fn)(const struct vp_tree_node *node, unsigned depth, void *context);
void vp_stack_tree_walk(struct vp_tree_event *event, vp_node_fn visit, void *context);
