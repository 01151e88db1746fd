/* The one route from an event to its names. Each function works on an event that is being
 * delivered, and on a copy of one for as long as its stream and its model have not been pruned
 * past its time. A name that is not known is NULL. */
#pragma once

#include "host/events/frames.h"
#include "host/events/stream.h"

#define VP_UNKNOWN_TASK "[guest]"

/* A thread of the host that runs a guest which was not injected. It lasts until
 * vp_event_stream_forget_guest(), or until the stream is pruned after its VM has ended. */
struct vp_event_vcpu {
	uint32_t pid, tid;
	uint32_t index;		/* in its VMM; a guess unless `has_index` */
	bool has_index;		/* without it, only the guest's kernel gets names */
	struct vp_guest *guest; /* NULL if the model has none for the pid */
	struct vp_vcpu *vcpu;	/* its place in the resolver; NULL without a guest */
	void *user_data;	/* for the stream's owner; NULL at first */
};

/* Returns the name of the thread that ran: the guest's for a guest's sample, without its VM's name,
 * and otherwise the host's. It lasts until the stream or the model next changes. */
const char *vp_event_comm(const struct vp_event *event);
/* Gives the mapper's object for each frame of an event in VP_EVENTS_SAMPLED, the leaf first.
 * Returns how many there are, which is at least one unless `perf script` printed none. */
size_t vp_event_frames(const struct vp_event *event, const struct vp_frame_mapper *mapper,
		       const void *frames[VP_MAX_STACK_DEPTH]);
/* Returns the frame of such an event's own address, for which it needs no record and no chain.
 * Equal frames are one pointer, which lasts until the stream is pruned. */
const struct vp_stack_frame *vp_event_leaf(const struct vp_event *event);

/* Finds the guest's code and task for an event of a vCPU thread that was not injected: at the
 * address of a guest's sample or of an exit, and for any other event only the task. Returns the
 * thread. Past the guest's watermark the location `is_early`, and asking again may give more. */
struct vp_event_vcpu *vp_event_locate(const struct vp_event *event, struct vp_location *out);
/* Does the same from plain values. */
struct vp_event_vcpu *vp_event_stream_locate(struct vp_event_stream *s, uint32_t pid, uint32_t tid,
					     uint64_t time, uint64_t ip, struct vp_location *out);
/* Returns the address that vp_event_locate() asks about. */
uint64_t vp_event_guest_address(const struct vp_event *event);
/* Returns a location's function as perf shows it, demangled. It lasts until the next call. */
const char *vp_event_stream_function(struct vp_event_stream *s, const struct vp_location *location);

/* Returns a vCPU thread, which is tied to its guest and given its index when it is first met. */
struct vp_event_vcpu *vp_event_stream_vcpu(struct vp_event_stream *s, uint32_t pid, uint32_t tid);
/* Returns such a thread if it was met lately, and otherwise NULL. It takes a few instructions. */
struct vp_event_vcpu *vp_event_stream_recent_vcpu(const struct vp_event_stream *s, uint32_t pid,
						  uint32_t tid);
/* Returns the resolver of the guests' model, for the stacks that guests sampled themselves. */
struct vp_resolver *vp_event_stream_resolver(const struct vp_event_stream *s);
