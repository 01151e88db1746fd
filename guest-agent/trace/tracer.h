/* Follows the guest's tasks, maps and generated kernel code through perf events on every CPU. */
#pragma once

#include "guest-agent/files/files.h"

/* The slots at the start of the poll set that the tracer leaves to its caller. */
#define VP_TRACER_FREE_SLOTS (VP_PORT_POLL_SLOTS + 1)

struct vp_tracer_options {
	struct vp_port *port;
	struct vp_files *files; /* NULL to follow only the kernel's code */
	uint64_t stack_period;	/* 0 for no stacks */
	struct vp_agent_cost *cost;
};

struct vp_tracer;

/* Opens the events. Returns a negative errno if the guest has no usable ones. */
int vp_tracer_new(const struct vp_tracer_options *options, struct vp_tracer **out);
/* Closes the events. It accepts NULL. */
void vp_tracer_free(struct vp_tracer *t);
/* Returns true if the kernel reports BPF programs as they come and go. It accepts NULL. */
bool vp_tracer_sees_bpf(const struct vp_tracer *t);
/* Returns the descriptors to wait on, and lowers `*deadline` to when the tracer must be served. */
struct pollfd *vp_tracer_poll_set(struct vp_tracer *t, size_t *count, uint64_t *deadline);
/* Takes in what the last poll found. */
void vp_tracer_serve(struct vp_tracer *t);
/* Sends all that has happened. */
void vp_tracer_flush(struct vp_tracer *t);
/* Empties the rings without reading anything of a process, so it may be called while a lookup
 * waits. */
void vp_tracer_keep_flowing(struct vp_tracer *t);
/* Does what is due at a heartbeat: follows CPU hot-plug, perf maps and the cost of sampling, and
 * scans the processes of which something is missing. */
void vp_tracer_review(struct vp_tracer *t, bool last);
/* Decides whether the guest has been idle since the last call. It is to follow a flush. */
void vp_tracer_judge_idleness(struct vp_tracer *t);
/* Returns true if the guest was last judged idle, and no task or map has come or gone since. It
 * accepts NULL. */
bool vp_tracer_is_idle(const struct vp_tracer *t);
/* Describes every process anew if that is due: at the start, and after records were dropped. Calls
 * `progress` with the count so far. Returns whether it did. */
bool vp_tracer_scan(struct vp_tracer *t, void (*progress)(void *context, uint64_t done),
		    void *context);
/* Returns `now`, or the time of an earlier stack that is still being unwound. It accepts NULL. */
uint64_t vp_tracer_sent_until(const struct vp_tracer *t, uint64_t now);
/* Learns which thread runs on each CPU now, and starts to sample stacks. */
void vp_tracer_probe(struct vp_tracer *t);
