/* A perf event on one CPU, and the ring that the kernel writes its records into. */
#pragma once

#include "common/cursor.h"

#include <linux/perf_event.h>

struct vp_perf_ring {
	int fd; /* -1 if it is not open */
	struct perf_event_mmap_page *page;
	size_t size;
};

struct vp_perf_ring_record {
	uint32_t type;
	uint16_t misc;
	struct vp_cursor body;
};

/* Returns a software event on the protocol's clock, with the time at the end of every record. */
struct perf_event_attr vp_perf_ring_attr(uint64_t config);
/* Opens an event for all tasks on a CPU. Returns its descriptor, or -1. */
int vp_event_open(struct perf_event_attr *attr, int cpu);
/* Opens an event with a ring of `size` bytes, a power of two. Returns a negative errno. */
int vp_perf_ring_open(struct vp_perf_ring *ring, struct perf_event_attr *attr, int cpu,
		      size_t size);
/* Closes a ring, if it is open. */
void vp_perf_ring_close(struct vp_perf_ring *ring);
/* Visits the records, until `visit` returns false for one, which then stays in the ring. Returns
 * how many records the kernel says it has dropped. The kernel reports a loss only with its next
 * record, so `*was_full` warns at once that there may have been one. */
uint64_t vp_perf_ring_drain(struct vp_perf_ring *ring,
			    bool (*visit)(const struct vp_perf_ring_record *, void *),
			    void *context, bool *was_full);
