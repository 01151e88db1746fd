/* What a stream keeps in order to name its events. Only events/ uses this; see names.h. */
#pragma once

#include "host/events/names.h"
#include "host/events/replay.h"

/* The names of an event that come ready-made from `perf script`. */
struct vp_script_names {
	const char *comm;
	const struct vp_stack_frame *frames[VP_MAX_STACK_DEPTH];
	size_t depth;
};

struct vp_namer;

/* The replay is borrowed. The caller owns the result. */
struct vp_namer *vp_namer_new(struct vp_replay *replay, const struct vp_guest_source *guests);
void vp_namer_free(struct vp_namer *n);
/* Frees the frames that vp_event_leaf() has given. */
void vp_namer_drop_frames(struct vp_namer *n);
/* Frees the vCPU threads of a VM. */
void vp_namer_forget_guest(struct vp_namer *n, uint32_t pid);
/* Fails if a function of the vp_guest_source has failed. */
int vp_namer_check(const struct vp_namer *n, struct vp_error *err);

/* Appends what it takes to decode an event again, which is less than half of the event itself. */
void vp_event_pack(const struct vp_event *event, struct vp_buffer *out);
/* Decodes the next of those, whose record stays where it is. */
void vp_event_unpack(struct vp_event_stream *s, struct vp_cursor *packed, struct vp_event *out);
/* Returns the namer of a stream. */
struct vp_namer *vp_event_stream_namer(const struct vp_event_stream *s);
