/* Looks at a process from another thread, since its user can make the kernel block on its maps and
 * files for good. Such a thread is left behind, and the user is not looked at until it is back. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The functions get a copy of the job, and must use nothing else of the agent's. */
struct vp_look {
	void (*run)(void *job);
	void (*discard)(void *job);
	size_t job_size;
};

/* On false the job is, or will be, discarded, and the caller must not free what it holds. */
bool vp_guard_run(uint32_t pid, struct vp_look look, void *job);
/* The last process that was not looked at, since the last call; or 0. */
uint32_t vp_guard_take_skipped(void);
