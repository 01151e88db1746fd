/* Goes through the stacks that guests sampled, each once, also while more of them are coming. */
#pragma once

#include "host/model/model.h"

struct vp_guest_stack {
	const struct vp_guest *guest;
	const struct vp_boot *boot;
	uint64_t period;
	struct vp_stack stack;
};

typedef int (*vp_stack_visitor)(const struct vp_guest_stack *stack, void *context,
				struct vp_error *err);

struct vp_stack_walk;

/* The model is borrowed. The caller owns the result. */
struct vp_stack_walk *vp_stack_walk_new(const struct vp_model *model);
void vp_stack_walk_free(struct vp_stack_walk *walk);
/* Visits the stacks before that time, and before their guest's watermark, that it has not visited.
 * Those of one CPU come in order. It stops at the visitor's first failure. */
int vp_stack_walk_on(struct vp_stack_walk *walk, uint64_t until, vp_stack_visitor visit,
		     void *context, struct vp_error *err);
