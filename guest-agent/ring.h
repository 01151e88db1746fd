/* A perf event on one CPU, and the ring that the kernel writes its records into. */
#pragma once

#include "common/cursor.h"

#include <linux/perf_event.h>

struct vp_ring {
	int fd; /* -1 if it is not open */
	struct perf_event_mmap_page *page;
	size_t size;
};

struct vp_ring_record {
	uint32_t type;
	uint16_t misc;
	struct vp_cursor body;
};

/* A software event on the protocol's clock, with the time at the end of every record. */
struct perf_event_attr vp_ring_attr(uint64_t config);
int vp_event_open(struct perf_event_attr *attr, int cpu);
/* `size` is a power of two. Returns a negative errno. */
int vp_ring_open(struct vp_ring *ring, struct perf_event_attr *attr, int cpu, size_t size);
void vp_ring_close(struct vp_ring *ring);
/* Visits what is there, and returns how many records the kernel says it dropped. It says so only
 * with its next record, so `*was_full` tells at once that it may have. */
uint64_t vp_ring_drain(struct vp_ring *ring, void (*visit)(const struct vp_ring_record *, void *),
		       void *context, bool *was_full);
