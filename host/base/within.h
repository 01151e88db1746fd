/* Puts a limit on calls that have none of their own, by running them in threads. */
#pragma once

#include "host/base/base.h"

struct vp_job;

/* Starts `work(item)` in a thread. `free_item`, which may be NULL, is called once the work has
 * ended and the job has been released. */
struct vp_job *vp_job_start(void (*work)(void *), void *item, GDestroyNotify free_item);
/* Returns true once the work has ended, or false at `deadline` in vp_now()'s time. */
bool vp_job_wait(struct vp_job *job, uint64_t deadline);
/* Lets go of the job. Work that has not ended goes on by itself. */
void vp_job_release(struct vp_job *job);

/* Runs `work` on each item at once, each in a thread. `finished[i]` says whether it ended within
 * the limit; an item that did not is still in use and must never be freed. */
void vp_each_within(uint64_t limit_ns, void (*work)(void *), void *const *items, size_t count,
		    bool *finished);

/* Waits on a condition like g_cond_wait_until(), for a deadline in vp_now()'s time. */
bool vp_cond_wait_until(GCond *cond, GMutex *mutex, uint64_t deadline);
