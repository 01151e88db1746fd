/* A consumer that puts each sample into the stack tree: under its event, its VM and its process. */
#pragma once

#include "host/analysis/sites.h"
#include "host/analysis/stack_times.h"
#include "host/analysis/vm_times.h"
#include "host/events/names.h"

/* All of it is borrowed. */
struct vp_stack_builder_setup {
	const struct vp_times *times;
	const struct vp_selection *selection;
	struct vp_sites *sites;	       /* for joined stacks, or NULL */
	struct vp_stack_times *slices; /* to be filled, or NULL */
	bool guests_only;	       /* the host's samples are left out */
	bool skips_tracepoints; /* those of KVM and the scheduler are listed, and get no stacks */
};

struct vp_stack_builder;

/* The caller owns the result; vp_stack_builder_free() accepts NULL. */
struct vp_stack_builder *vp_stack_builder_new(const struct vp_header *header,
					      const struct vp_stack_builder_setup *setup);
void vp_stack_builder_free(struct vp_stack_builder *b);
VP_DEFINE_FREEP(vp_stack_builder)

/* Returns the builder as a consumer. It takes samples in any order, and leaves out those of VMs and
 * times that are not selected. */
struct vp_event_consumer vp_stack_builder_consumer(struct vp_stack_builder *b);
/* Returns the tree, which the caller then owns. The event that samples the CPU comes first. On a
 * hybrid CPU, an event is there for all cores together and for each kind. */
struct vp_stack_tree *vp_stack_builder_finish(struct vp_stack_builder *b);
