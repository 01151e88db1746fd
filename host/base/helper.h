/* Runs the parsers that must not be trusted with root: libiberty's demangler, libtraceevent, and
 * the reader of ELF files. A helper is a confined process (see common/confine.c) that answers the
 * calls of one job. It starts at the first call, and again after it has died.
 *
 * A helper sees only the request and the descriptors of each call. Its reply is untrusted too. */
#pragma once

#include "host/base/base.h"

#define VP_HELPER_MAX_FDS 8

struct vp_helper_job {
	const char *name; /* for ps, with at most 15 characters */
	/* This runs in the helper. `fds` has VP_HELPER_MAX_FDS entries, and the unused ones are -1.
	 */
	void (*run)(struct vp_cursor request, const int *fds, struct vp_buffer *reply);
	uint64_t cpu_ns; /* for each call; the helper dies when that is used up */
	size_t max_reply;
};

/* Initialise it with its job alone. Calls to one helper share a process, so two inputs that must
 * not be able to affect each other need a helper each. */
struct vp_helper {
	const struct vp_helper_job *job;
	GMutex lock;
	uint64_t serial; /* of its process, or 0 while it has none */
	int socket;
};

/* Runs the helper's job, and replaces the contents of `reply` with its result. `fds` may hold
 * negative numbers, which arrive as -1. Any thread may call this. It fails with -EPIPE if the
 * helper has crashed or passed a limit, and with another negative errno if there can be no helper.
 */
int vp_helper_call(struct vp_helper *helper, struct vp_cursor request, const int *fds,
		   size_t fd_count, struct vp_buffer *reply);
/* Ends the helper's process, if it has one. No call may be under way. */
void vp_helper_clear(struct vp_helper *helper);

/* A program with threads calls the first before it starts any. The second ends all helpers. */
void vp_helpers_start(void);
void vp_helpers_end(void);
