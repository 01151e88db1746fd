/* The frames of stacks, as a person reads them. */
#pragma once

#include "host/base/base.h"

#define VP_MAX_STACK_DEPTH 1024
#define VP_UNKNOWN_FRAME "[unknown]"

struct vp_stack_frame {
	const char *name; /* the function, or else its file in brackets, or else VP_UNKNOWN_FRAME */
	const char *file; /* empty if it is unknown */
	bool has_function, in_guest, in_kernel;
};

/* Turns frames into a consumer's own objects. A stream remembers the object for each address, so
 * `map` is seldom called. The frame lasts only for that call. */
struct vp_frame_mapper {
	uint64_t id; /* from vp_new_id(); the objects must last for as long as it is used */
	const void *(*map)(const struct vp_stack_frame *frame, void *context);
	void *context;
};

/* Returns a mapper's object for a function of a file. Either name may be NULL. */
const void *vp_map_frame(const struct vp_frame_mapper *mapper, bool in_guest, bool in_kernel,
			 const char *function, const char *file);

/* Returns an empty set that holds each frame once. The caller frees it by g_hash_table_unref(). */
GHashTable *vp_stack_frames_new(void);
/* Returns a new mapper whose objects are the frames in such a set. */
struct vp_frame_mapper vp_stack_frames_mapper(GHashTable *frames);
/* Returns the set's frame for a function of a file, as vp_map_frame() does. */
const struct vp_stack_frame *vp_stack_frames_get(GHashTable *frames, bool in_guest, bool in_kernel,
						 const char *function, const char *file);
