/* Adds the call stacks that guests sampled themselves, as an event of their own. */
#pragma once

#include "host/inject/injector.h"

struct vp_stacks;

/* Adds the event to the header. NULL if no guest has stacks. */
struct vp_stacks *vp_stacks_new(struct vp_injector *inj);
void vp_stacks_free(struct vp_stacks *stacks);
/* Writes those that fall into the time of the recording so far. Call it before a round ends. */
int vp_stacks_write(struct vp_stacks *stacks, uint64_t recording_start, struct vp_error *err);
