/* Samples call stacks on a software clock, and slows down when that costs the guest too much. */
#pragma once

#include "guest-agent/port.h"
#include "guest-agent/ring.h"

/* What sampling has cost one CPU since the last review. */
struct vp_sampling_cost {
	uint64_t samples;
	uint64_t handler_ns; /* spent in the timer's interrupt */
	bool overloaded;     /* the kernel throttled the event, or dropped samples */
};

struct vp_stacks {
	struct vp_ring ring;
	int cpu;
	int64_t clock_gap; /* between the event's two clocks, outside its handler */
	struct vp_sampling_cost cost;
};

/* Returns the shortest period that stays well clear of the kernel's throttling. */
uint64_t vp_stacks_shortest_period(void);
/* Returns the period to go on with: longer if sampling took over 5% of the time, and back towards
 * `wanted` if it took under 1%. */
uint64_t vp_stacks_next_period(uint64_t period, uint64_t wanted,
			       const struct vp_sampling_cost *cost);
/* Starts sampling a CPU. Returns a negative errno. */
int vp_stacks_open(struct vp_stacks *s, int cpu, size_t ring_size, uint64_t period_ns);
/* Returns what sampling has cost since the last call. */
struct vp_sampling_cost vp_stacks_take_cost(struct vp_stacks *s);
/* Changes the time between samples. */
void vp_stacks_set_period(const struct vp_stacks *s, uint64_t period_ns);
/* Sends the stacks that are there, and returns the number that were dropped. */
uint64_t vp_stacks_send(struct vp_stacks *s, struct vp_port *port);
