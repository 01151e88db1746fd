/* The files that one VM's agent is still to be asked for. Any thread may use a queue. */
#pragma once

#include "host/base/base.h"

/* An answer says which file it is for, so a request that is too late only costs some work. */
#define VP_ANY_CONNECTION UINT32_MAX

struct vp_fetch_request {
	uint32_t vm;	     /* its number in the capture */
	uint32_t connection; /* 1 for that VM's first WELCOME in the capture, and so on */
	uint32_t file;	     /* the agent's number for it */
	uint64_t priority;   /* higher goes first */
	bool has_digest;     /* the host has symbols with this digest, and needs no second copy */
	uint8_t digest[32];
	/* With a size, it is for this kernel text and not for a file. */
	uint64_t text_start;
	uint32_t text_size;
};

struct vp_fetch_queue;

/* Returns an empty queue, which the caller frees with vp_fetch_queue_free(). */
struct vp_fetch_queue *vp_fetch_queue_new(void);
void vp_fetch_queue_free(struct vp_fetch_queue *queue);
/* Adds a request, or updates the one that is queued for the same file. A request for an earlier
 * connection is dropped, since its file number means nothing to today's agent. */
void vp_fetch_queue_put(struct vp_fetch_queue *queue, const struct vp_fetch_request *request);
/* Notes that the WELCOME of that connection is about to be stored, and drops all that is queued. */
void vp_fetch_queue_begin_connection(struct vp_fetch_queue *queue, uint32_t connection);
/* Takes out the request of the highest priority, the oldest among equals. Returns false if there
 * is none. */
bool vp_fetch_queue_take(struct vp_fetch_queue *queue, struct vp_fetch_request *out);
/* Returns the number of queued requests. */
unsigned vp_fetch_queue_length(struct vp_fetch_queue *queue);
