/* The loop that nearly all of a recording goes through. */
#pragma once

#include "host/inject/injector.h"

/* Moves `batch` past the samples at its front that stay as they are, or that need only a patch and
 * get it where they lie. */
void vp_fast_lane(struct vp_injector *inj, struct vp_cursor *batch);
