/* What a run wants of a guest beyond its kernel's symbols. An agent that serves several runs sends
 * what any of them wants, and each run narrows the frames down to its own wants. */
#pragma once

#include "common/frame.h"
#include "host/base/base.h"

struct vp_wants {
	bool tasks;	   /* processes, and the symbols of their programs */
	bool binaries;	   /* whole files and kernel text */
	uint32_t stack_hz; /* 0 for no stacks */
};

/* Returns the least that satisfies both. */
struct vp_wants vp_wants_merge(struct vp_wants a, struct vp_wants b);
/* Returns whether `a` has something that `b` lacks. */
bool vp_wants_exceed(struct vp_wants a, struct vp_wants b);
/* Appends a frame as an agent with only these wants would have sent it, which may be not at all.
 * `deframer` is the one that gave the frame. */
void vp_wants_narrow(struct vp_wants wants, struct vp_deframer *deframer,
		     const struct vp_frame *frame, struct vp_buffer *out);
