/* Answers FETCH requests, one after the other and a piece at a time, so that the agent's loop goes
 * on meanwhile. Every request gets exactly one FETCHED. */
#pragma once

#include "guest-agent/files/files.h"

struct vp_fetcher;

/* Returns a fetcher, which the caller frees. `files` may be NULL. */
struct vp_fetcher *vp_fetcher_new(struct vp_port *port, struct vp_files *files);
/* Frees a fetcher and drops its requests. It accepts NULL. */
void vp_fetcher_free(struct vp_fetcher *f);
/* Queues a request. */
void vp_fetcher_add(struct vp_fetcher *f, const struct vp_fetch *request);
/* Does a little of the work, without waiting for anything but the port. */
void vp_fetcher_step(struct vp_fetcher *f);
/* Returns the time of the next step, and in `*fd` a descriptor that makes it due sooner, or -1. */
uint64_t vp_fetcher_next_step(const struct vp_fetcher *f, int *fd);
