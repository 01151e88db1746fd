/* Adds the call stacks that guests sampled themselves, as an event of their own. */
#pragma once

#include "host/inject/emitter.h"
#include "host/resolve/resolver.h"
#include "host/resolve/stats.h"

/* All of these are borrowed. */
struct vp_stacks_setup {
	const struct vp_model *model;
	const struct vp_resolver *resolver;
	struct vp_stats *stats;
	struct vp_header *header;
};

struct vp_stacks;

/* Adds the event to the header. Returns NULL if no guest has stacks, or the recording has them
 * already. The caller owns the result; vp_stacks_free() accepts NULL. */
struct vp_stacks *vp_stacks_new(const struct vp_stacks_setup *setup);
void vp_stacks_free(struct vp_stacks *stacks);
/* Writes the stacks of those times that are not written yet. Call it before a round ends. */
int vp_stacks_write(struct vp_stacks *stacks, struct vp_emitter *emitter, struct vp_writer *writer,
		    struct vp_span due, struct vp_error *err);
