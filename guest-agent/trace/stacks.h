/* Samples call stacks on a software clock, and slows down when that costs the guest too much. The
 * kernel walks its own frames, and copies the user stack for the unwinder. */
#pragma once

#include "guest-agent/trace/tasks.h"

/* What sampling has cost one CPU since the last review. */
struct vp_sampling_cost {
	uint64_t samples;
	uint64_t handler_ns;   /* spent in the timer's interrupt */
	uint64_t unwinding_ns; /* for one sample, on average over all CPUs */
	bool overloaded;       /* the kernel throttled the event, or samples found no room */
};

struct vp_stack_sampler;

/* Returns the shortest period that stays well clear of the kernel's throttling. */
uint64_t vp_stack_sampler_shortest_period(void);
/* Returns the period to go on with: longer if sampling took over 5% of the time, and back towards
 * `wanted` if it took under 2%. */
uint64_t vp_stack_sampler_next_period(uint64_t period, uint64_t wanted,
				      const struct vp_sampling_cost *cost);

/* Returns a sampler without events, which the caller frees. It borrows the pointers, and adds
 * dropped stacks and the unwinder's CPU time to `cost`. */
struct vp_stack_sampler *vp_stack_sampler_new(struct vp_port *port,
					      const struct vp_task_tracker *tasks, uint64_t period,
					      struct vp_agent_cost *cost);
/* Closes the events and ends the unwinder. It accepts NULL. */
void vp_stack_sampler_free(struct vp_stack_sampler *s);
/* Opens an event on each online CPU, in place of any before. Returns a negative errno. */
int vp_stack_sampler_open(struct vp_stack_sampler *s, uint32_t cpu_count);
/* Starts the events. */
void vp_stack_sampler_enable(struct vp_stack_sampler *s);
/* Returns the descriptor that becomes readable when a CPU's ring is filling up, or -1. It accepts
 * NULL. */
int vp_stack_sampler_fd(const struct vp_stack_sampler *s, uint32_t cpu);
/* Hands the unwinder the samples before a time, with the maps that the tasks have now. So it must
 * be called before those change. It accepts NULL. */
void vp_stack_sampler_take_until(struct vp_stack_sampler *s, uint64_t time);
/* Sends the stacks that are finished, or with `last` all that were taken. It accepts NULL. */
void vp_stack_sampler_send(struct vp_stack_sampler *s, bool last);
/* Returns the time of the oldest stack that is still being unwound, or UINT64_MAX. It accepts NULL.
 */
uint64_t vp_stack_sampler_oldest_unsent(const struct vp_stack_sampler *s);
/* Changes the period if that is due, and reports it to the host. It accepts NULL. */
void vp_stack_sampler_review(struct vp_stack_sampler *s);
