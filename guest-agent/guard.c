#include "guest-agent/guard.h"

#include "common/io.h"
#include "guest-agent/patience.h"
#include "guest-agent/sysfs.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define WORKERS 16
#define WORKERS_FOR_USERS 8 /* the rest stay free for root's processes */
#define STACK_SIZE (256U << 10)
#define TICK (50 * VP_MS)
#define BLOCKED_TICKS 20
#define OWNER_UNKNOWN ((uid_t)-1)

enum state {
	UNSTARTED,
	IDLE,
	BUSY,
	LEFT_BEHIND
};

struct worker {
	pthread_cond_t changed;
	enum state state;
	pid_t tid;
	struct vp_look look;
	void *job;
	uid_t owner;
	uint32_t pid;
};

/* A thread that is left behind outlives any session. */
static struct worker workers[WORKERS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t skipped;

static void *work(void *pointer)
{
	struct worker *w = pointer;
	pthread_mutex_lock(&lock);
	w->tid = (pid_t)syscall(SYS_gettid);
	for (;;) {
		while (w->state == IDLE)
			pthread_cond_wait(&w->changed, &lock);
		pthread_mutex_unlock(&lock);
		w->look.run(w->job);
		pthread_mutex_lock(&lock);
		if (w->state == LEFT_BEHIND) {
			pthread_mutex_unlock(&lock);
			w->look.discard(w->job);
			free(w->job);
			pthread_mutex_lock(&lock);
		}
		w->state = IDLE;
		pthread_mutex_unlock(&lock);
		pthread_cond_broadcast(&w->changed);
		pthread_mutex_lock(&lock);
	}
	return NULL;
}

static bool start(struct worker *w)
{
	pthread_condattr_t clock;
	pthread_condattr_init(&clock);
	pthread_condattr_setclock(&clock, CLOCK_MONOTONIC);
	pthread_cond_init(&w->changed, &clock);
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	/* Every signal is for the main thread. */
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_t thread;
	w->state = pthread_create(&thread, &attributes, work, w) == 0 ? IDLE : UNSTARTED;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	return w->state == IDLE;
}

static struct worker *worker_for(uid_t owner, uint32_t pid)
{
	struct worker *found = NULL;
	for (size_t i = 0; i < WORKERS; i++) {
		struct worker *w = &workers[i];
		/* Root is not held to account for one process on a hung filesystem. */
		if (w->state == LEFT_BEHIND && w->owner == owner && (owner || w->pid == pid))
			return NULL;
		if (!found && w->state != LEFT_BEHIND && (!owner || i < WORKERS_FOR_USERS))
			found = w;
	}
	return found && (found->state == IDLE || start(found)) ? found : NULL;
}

/* A thread that is only kept off the CPU, as in an overloaded VM, is waited for. */
static bool is_blocked(pid_t tid)
{
	char stat[128];
	vp_read_small(stat, sizeof(stat), "/proc/self/task/%d/stat", tid);
	return tid && !strstr(stat, ") R ");
}

static bool await(struct worker *w)
{
	for (unsigned blocked = 0; w->state == BUSY && blocked < BLOCKED_TICKS;) {
		uint64_t until = vp_clock_ns(CLOCK_MONOTONIC) + TICK;
		const struct timespec limit = { (time_t)(until / VP_SECOND),
						(long)(until % VP_SECOND) };
		if (pthread_cond_timedwait(&w->changed, &lock, &limit) != 0)
			blocked += is_blocked(w->tid);
	}
	return w->state == IDLE;
}

static bool hand_over(struct worker *w, struct vp_look look, void *job)
{
	w->look = look;
	w->job = memcpy(vp_alloc(look.job_size), job, look.job_size);
	w->state = BUSY;
	pthread_mutex_unlock(&lock);
	pthread_cond_broadcast(&w->changed);
	pthread_mutex_lock(&lock);
	if (!await(w)) {
		w->state = LEFT_BEHIND;
		return false;
	}
	memcpy(job, w->job, look.job_size);
	free(w->job);
	return true;
}

static uid_t owner_of(uint32_t pid)
{
	char path[32];
	struct stat st;
	snprintf(path, sizeof(path), "/proc/%u", pid);
	return stat(path, &st) == 0 ? st.st_uid : OWNER_UNKNOWN;
}

bool vp_guard_run(uint32_t pid, struct vp_look look, void *job)
{
	uid_t owner = owner_of(pid);
	uint64_t began = vp_now();
	pthread_mutex_lock(&lock);
	struct worker *w = vp_has_patience_for(owner) ? worker_for(owner, pid) : NULL;
	if (w) {
		w->owner = owner;
		w->pid = pid;
	}
	bool done = w && hand_over(w, look, job);
	pthread_mutex_unlock(&lock);
	if (w)
		vp_patience_spend(owner, vp_now() - began);
	else
		look.discard(job);
	skipped = done ? skipped : pid;
	return done;
}

uint32_t vp_guard_take_skipped(void)
{
	uint32_t pid = skipped;
	skipped = 0;
	return pid;
}
