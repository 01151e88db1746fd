/* The frames of stacks, each held once, so that consumers can compare and look them up as pointers.
 */
#pragma once

#include "host/base/base.h"

#define VP_MAX_STACK_DEPTH 1024
#define VP_UNKNOWN_FRAME "[unknown]"

/* A function as a person reads it. */
struct vp_stack_frame {
	/* A consumer may keep its own object for the frame here, under a vp_new_id() of its own. */
	uint64_t memo_owner;
	const void *memo;

	const char *name; /* the function, or else its file in brackets, or else VP_UNKNOWN_FRAME */
	const char *file; /* empty if it is unknown */
	bool has_function, in_guest, in_kernel;
};

/* Returns an empty set of frames. The caller frees it, with its frames, by g_hash_table_unref(). */
GHashTable *vp_stack_frames_new(void);
/* Returns the set's frame for a function of a file. Either name may be NULL. */
struct vp_stack_frame *vp_stack_frames_get(GHashTable *frames, bool in_guest, bool in_kernel,
					   const char *function, const char *file);
