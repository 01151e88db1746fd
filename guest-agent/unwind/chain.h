/* Goes on where the copy of the stack ends: above a large frame, at a page that was never touched,
 * or on another stack. The kernel has followed the frame pointers when it took the sample, and kept
 * the return address of each record. That is a frame's caller only if the record is the frame's
 * own, so the walk ends at the first function that keeps none. */
#pragma once

#include "guest-agent/unwind/walk.h"

/* Finds the caller of the present frame, which is at `place` and has `row`. The caller's other
 * registers are unknown, so every later step must be one of these. Returns false if it has no
 * proof. */
bool vp_walk_follow_chain(struct vp_walk *w, const struct vp_walk_place *place,
			  const struct vp_unwind_row *row, struct vp_walk_frame *caller);
