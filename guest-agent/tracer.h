/* Follows the guest's tasks, maps and generated kernel code through perf events on every CPU. */
#pragma once

#include "guest-agent/files.h"

struct vp_tracer_options {
	struct vp_port *port;
	struct vp_files *files; /* NULL to follow only the kernel's code */
	uint64_t stack_period;	/* 0 for no stacks */
	struct vp_agent_cost *cost;
};

struct vp_tracer;

uint32_t vp_cpu_count(void);
/* Returns a negative errno if the guest has no usable perf events. */
int vp_tracer_new(const struct vp_tracer_options *options, struct vp_tracer **out);
void vp_tracer_free(struct vp_tracer *t);
bool vp_tracer_sees_bpf(const struct vp_tracer *t);
/* The descriptors to wait on, after VP_PORT_POLL_SLOTS free ones. */
struct pollfd *vp_tracer_poll_set(struct vp_tracer *t, size_t *count);
/* Takes in what the last poll found, which is quick. */
void vp_tracer_serve(struct vp_tracer *t);
/* Sends all that has happened. */
void vp_tracer_flush(struct vp_tracer *t);
/* Describes every process anew if that is due: at the start, and after records were dropped.
 * Returns whether it did. */
bool vp_tracer_catch_up(struct vp_tracer *t);
void vp_tracer_probe(const struct vp_tracer *t);
