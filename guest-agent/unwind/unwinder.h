/* The agent's side of the unwinding helper. It hands the helper samples and the files that they
 * need, and sends the host the finished stacks in the order in which they came. It does not wait
 * for the helper: a stack that the helper has no room for, or fails on, goes out as cut. */
#pragma once

#include "guest-agent/files/process.h"

/* The user part of a sample. */
struct vp_user_sample {
	uint64_t abi;
	struct vp_cursor registers, stack;
	struct vp_cursor
		chain; /* what the kernel took for return addresses; it stays in the guest */
};

struct vp_unwinder;

/* Returns an unwinder, which the caller frees. Its helper starts when it is first needed. */
struct vp_unwinder *vp_unwinder_new(struct vp_port *port);
/* Ends the helper, and drops the stacks that are not finished. It accepts NULL. */
void vp_unwinder_free(struct vp_unwinder *u);
/* Returns true if vp_unwinder_open_files() should come before a sample of the process. */
bool vp_unwinder_lacks_files(struct vp_unwinder *u, const struct vp_tracee *p);
/* Opens the process's files for the helper, under the watchdog. */
void vp_unwinder_open_files(struct vp_unwinder *u, const struct vp_tracee *p, uint32_t tid);
/* Queues a stack that has its kernel frames. `user` is NULL for a kernel thread, and `p` if the
 * process is unknown. Returns false if the helper had no room for it. */
bool vp_unwinder_add(struct vp_unwinder *u, const struct vp_stack *stack,
		     const struct vp_user_sample *user, const struct vp_tracee *p);
/* Returns how many helpers have been started. */
unsigned vp_unwinder_helpers(const struct vp_unwinder *u);
/* Sends the stacks that are finished, replaces a helper that hangs, and lets go of idle files. */
void vp_unwinder_collect(struct vp_unwinder *u);
/* Sends every stack, after giving the helper a moment to finish them. */
void vp_unwinder_finish(struct vp_unwinder *u);
/* Returns the time of the oldest stack that has not been sent, or UINT64_MAX. */
uint64_t vp_unwinder_oldest(const struct vp_unwinder *u);
/* Returns the CPU time that the helpers have taken so far. */
uint64_t vp_unwinder_cpu_ns(struct vp_unwinder *u);
