/* Finds the threads of a VMM that hang in the host's kernel. I/O counters move only when a request
 * completes, so such a thread is the only trace of a frozen filesystem or a dead server. */
#pragma once

#include "host/base/base.h"

struct vp_stuck_thread {
	char function[48]; /* in which it sleeps, or "" */
	char *file;	   /* that its system call is about, or NULL */
};

/* Returns whether a thread that sleeps in that function waits for a frozen filesystem to thaw. */
static inline bool vp_waits_for_thaw(const char *function)
{
	return function && (!strcmp(function, "percpu_rwsem_wait") ||
			    strstr(function, "sb_start_") || strstr(function, "file_start_write"));
}

struct vp_stuck_threads;

/* The caller frees the result; vp_stuck_threads_free() accepts NULL. `root` is "", except in tests.
 */
struct vp_stuck_threads *vp_stuck_threads_new(const char *root, uint32_t pid);
void vp_stuck_threads_free(struct vp_stuck_threads *threads);
/* Returns the vp_stuck_thread of each thread that has been in one uninterruptible sleep since the
 * last call. The caller frees the array. While no thread sleeps so, most calls read nothing. */
GArray *vp_stuck_threads_poll(struct vp_stuck_threads *threads);
