/* Streams which thread runs on one CPU. */
#pragma once

#include "guest-agent/channel/port.h"
#include "guest-agent/trace/ring.h"

struct vp_switches {
	struct vp_perf_ring ring;
	int cpu, probe;
	bool probing; /* a timer samples the CPU until it has said who runs */
	uint64_t last_time, count;
	uint32_t last_tid;
	uint64_t busy_ns, counted_until; /* for vp_switches_take_busy() */
	struct vp_buffer pending;
};

/* Starts following a CPU. Returns a negative errno. */
int vp_switches_open(struct vp_switches *s, int cpu, size_t ring_size);
/* Stops following it. */
void vp_switches_close(struct vp_switches *s);
/* Finds out which thread runs now, since a busy CPU may never switch. */
void vp_switches_probe(struct vp_switches *s);
/* Sends the switches that are there, and returns the number of records that were dropped. */
uint64_t vp_switches_send(struct vp_switches *s, struct vp_port *port);
/* Returns for how long the CPU has not been idle between the last call and `now`, by the switches
 * that have been sent. */
uint64_t vp_switches_take_busy(struct vp_switches *s, uint64_t now);
