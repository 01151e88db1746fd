/* Runs a job about a process on another thread, since the process's user can make the kernel block
 * on its maps and files for good. A thread that stays blocked for a second is left behind. Until it
 * is back, the jobs that would block in the same place are refused: those of its scope, or those
 * that need its filesystem. A user other than root has only a few threads to lose. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The user and the scope that a blocked job counts against. */
struct vp_account {
	uid_t user;
	uint32_t pid;
	uint64_t scope; /* what the job may block on: the pid, or a device for a process that is
			   gone */
	bool exited;	/* the process is gone, so `user` is a guess */
};

/* The functions get a copy of the job, and must use nothing else of the agent's. */
struct vp_job_type {
	void (*run)(void *job);
	void (*discard)(void *job);
	size_t size;
};

/* Returns the account of a running process, or one of root's with `exited` set if it is gone. */
struct vp_account vp_account_of(uint32_t pid);
/* Sets what the caller's thread does after each job, and twenty times a second during one. */
void vp_watchdog_set_idle_work(void (*work_to_do)(void *context), void *context);
/* Runs a job and waits for it. On false the job is, or will be, discarded, and the caller must not
 * free what it holds. */
bool vp_watchdog_run(struct vp_account account, const struct vp_job_type *type, void *job);
/* Says that the running job is about to read from a filesystem, so that a block from now on counts
 * against that. On false the job must return, and has failed. */
bool vp_watchdog_enter_filesystem(uint64_t device);
/* Returns how many jobs have failed so far. */
uint64_t vp_watchdog_failures(void);
/* Returns the last process whose job failed since the previous call, or 0. */
uint32_t vp_watchdog_take_skipped(void);
