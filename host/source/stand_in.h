/* Follows a guest through its RAM, on a thread of its own, while the worker waits for an agent. */
#pragma once

#include "host/source/source.h"

struct vp_stand_in;

/* Takes a snapshot through the guest's RAM, and goes on following it. Returns NULL if that is not
 * allowed or fails. The caller ends the result with vp_stand_in_end(). */
struct vp_stand_in *vp_stand_in_start(struct vp_source_context *context);
/* Ends the thread and frees the stand-in. Returns the state of vp_memory_source, which the caller
 * takes over. */
void *vp_stand_in_end(struct vp_stand_in *s);
