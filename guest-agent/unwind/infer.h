/* Steps over a frame that no table describes. A stack is full of return addresses of calls that
 * have ended, and a frame pointer may be any caller's, so neither counts by itself. There are two
 * proofs:
 *
 * - The function's instructions say where its return address is; see scan.h.
 * - Nothing below the frame pointer's record can be a return address, so the record's is the
 *   function's own.
 *
 * The interpreters of V8 and HotSpot jump from one bytecode to the next, and their instructions say
 * nothing. Their frames are recognised. */
#pragma once

#include "guest-agent/unwind/walk.h"

/* Finds the caller of the present frame, which is at `place`. Returns false if it has no proof. */
bool vp_walk_infer(struct vp_walk *w, const struct vp_walk_place *place,
		   struct vp_walk_frame *caller);
