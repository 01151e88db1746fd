/* Answers FETCH requests, one after the other and a piece at a time, so that the agent's loop goes
 * on meanwhile. Every request gets exactly one FETCHED. */
#pragma once

#include "guest-agent/files/files.h"

struct vp_fetch_server;

/* Returns a fetcher, which the caller frees. `files` may be NULL. */
struct vp_fetch_server *vp_fetch_server_new(struct vp_port *port, struct vp_files *files);
/* Frees a fetcher and drops its requests. It accepts NULL. */
void vp_fetch_server_free(struct vp_fetch_server *f);
/* Queues a request. */
void vp_fetch_server_add(struct vp_fetch_server *f, const struct vp_fetch *request);
/* Does a little of the work, without waiting for anything but the port. */
void vp_fetch_server_step(struct vp_fetch_server *f);
/* Returns the time of the next step, and in `*fd` a descriptor that makes it due sooner, or -1. */
uint64_t vp_fetch_server_next_step(const struct vp_fetch_server *f, int *fd);
