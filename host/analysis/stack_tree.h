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
	const char *name;
	const char *file; /* empty if it has none; frames of one file have the same pointer */
};

struct vp_tree_node {
	const struct vp_tree_node *parent;
	const struct vp_tree_frame *frame; /* NULL at the root */
	uint64_t own_samples, own_period;
	struct vp_tree_node *first_child, *next_sibling; /* in no particular order */
};

struct vp_tree_event {
	char *name;
	struct vp_tree_node root;
	uint64_t samples, first_period;
	bool periods_vary, counts_time;
};

/* What makes one stack wider than another. */
enum vp_weight {
	VP_WEIGHT_AUTO, /* the period where periods vary, and else samples, which rank the same */
	VP_WEIGHT_SAMPLES,
	VP_WEIGHT_PERIOD
};

struct vp_stack_tree {
	GPtrArray *events, *frames;

	/* The rest belongs to stack_tree.c. */
	GHashTable *frame_set, *files;
	GStringChunk *strings;
	GPtrArray *blocks; /* of nodes */
	struct vp_tree_node *next_node;
	size_t nodes_left;	     /* in the last block */
	struct vp_tree_node **slots; /* a hash table of third and later children */
	size_t slot_count, slots_used;
};

/* Returns a tree without events, which the caller frees. */
struct vp_stack_tree *vp_stack_tree_new(void);
/* Frees the tree with its events, frames and nodes. It accepts NULL. */
void vp_stack_tree_free(struct vp_stack_tree *tree);
VP_DEFINE_FREEP(vp_stack_tree)
/* Adds an event without samples. */
struct vp_tree_event *vp_stack_tree_add_event(struct vp_stack_tree *tree, const char *name);
/* Returns the tree's one frame of that kind, name and file. */
const struct vp_tree_frame *vp_stack_tree_frame(struct vp_stack_tree *tree, enum vp_frame_kind kind,
						const char *name, const char *file);
/* Returns a node's child with that frame, which is added if there is none. */
struct vp_tree_node *vp_stack_tree_child(struct vp_stack_tree *tree, struct vp_tree_node *parent,
					 const struct vp_tree_frame *frame);
/* Counts one sample whose stack ends at a node of the event. */
void vp_stack_tree_count(struct vp_tree_event *event, struct vp_tree_node *node, uint64_t period);
/* Drops the events without samples, calls the second of one name NAME#2 and so on, and moves
 * `first` to the front. */
void vp_stack_tree_finish(struct vp_stack_tree *tree, struct vp_tree_event *first);
/* Finds an event by its name, with or without modifiers. NULL means the first. */
int vp_stack_tree_choose(const struct vp_stack_tree *tree, const char *name,
			 struct vp_tree_event **event, struct vp_error *err);
/* Returns whether the event's stacks are weighed by their periods. */
bool vp_weighs_periods(const struct vp_tree_event *event, enum vp_weight weight);

typedef void (*vp_node_fn)(const struct vp_tree_node *node, unsigned depth, void *context);
/* Visits parents before children, and children by name. The root, at depth 0, is left out. */
void vp_stack_tree_walk(struct vp_tree_event *event, vp_node_fn visit, void *context);
