/* Captures from all VMs at once, so that none of them can hold up the others. */
#pragma once

#include "host/capture/file.h"
#include "host/guest/guest.h"
#include "host/source/fetch_queue.h"
#include "host/vm/vm.h"

struct vp_collect_options {
	bool follow; /* or take one snapshot */
	bool kernel_only, may_deploy, whole_files;
	uint32_t stack_hz;
	uint64_t timeout;
};

struct vp_collector;

/* Writes the capture to a copy of `fd`. Returns once the guests report, or have had their time. */
struct vp_collector *vp_collector_start(GPtrArray *vms, int fd, const char *name,
					const struct vp_collect_options *options);
/* Whether any guest is still being followed, or may yet be. */
bool vp_collector_is_active(const struct vp_collector *c);
/* Queues a file to be fetched. Any thread may call this. A file that is still queued is only
 * updated, and one that has been served is fetched again, since perf maps grow. */
void vp_collector_fetch(struct vp_collector *c, const struct vp_fetch_request *request);
/* Returns when the capture has grown since the last call, or at `deadline` in vp_now()'s time. */
void vp_collector_wait(struct vp_collector *c, uint64_t deadline);
/* Afterwards the capture holds everything but the programs' symbols. */
void vp_collector_stop(struct vp_collector *c);
/* Fetches the files that are wanted in `guests`, which was loaded from this capture or is NULL.
 * Then leaves every guest as it was, and frees the collector. */
int vp_collector_finish(struct vp_collector *c, const struct vp_guests *guests,
			struct vp_error *err);
