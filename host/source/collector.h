/* Captures from all VMs at once, so that none of them can hold up the others. */
#pragma once

#include "host/source/source.h"

struct vp_collector;

/* Writes the capture to a copy of `fd`. Returns once the guests report, or have had their time. */
struct vp_collector *vp_collector_start(GPtrArray *vms, int fd, const char *name,
					const struct vp_collect_options *options);
/* Returns true if any guest is still being followed, or may yet be. */
bool vp_collector_is_active(const struct vp_collector *c);
/* Queues a file to be fetched. Any thread may call this. A file that is still queued is only
 * updated, and one that has been served is fetched again, since perf maps grow. */
void vp_collector_fetch(struct vp_collector *c, const struct vp_fetch_request *request);
/* Returns when the capture has grown since the last call, or at `deadline` in vp_now()'s time. */
void vp_collector_wait(struct vp_collector *c, uint64_t deadline);
/* Ends the following. Afterwards the capture holds everything but the files that are still to be
 * fetched. */
void vp_collector_stop(struct vp_collector *c);
/* Fetches what is queued, and closes the capture. The workers go on to leave their guests, which
 * can take seconds, so the caller does well to use the capture before it finishes the collector. */
int vp_collector_drain(struct vp_collector *c, struct vp_error *err);
/* Drains the collector unless that is done, waits until every guest is as it was, and frees the
 * collector. */
int vp_collector_finish(struct vp_collector *c, struct vp_error *err);
