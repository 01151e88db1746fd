#include "guest-agent/watchdog.h"

#include "common/io.h"
#include "guest-agent/sysfs.h"
#include "guest-agent/token_bucket.h"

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
	const struct vp_job_type *type;
	void *job;
	struct vp_account account;
};

/* A thread that is left behind outlives any session. */
static struct worker workers[WORKERS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t skipped;
static void (*idle_work)(void *context);
static void *idle_context;

static void *work(void *pointer)
{
	struct worker *w = pointer;
	pthread_mutex_lock(&lock);
	w->tid = (pid_t)syscall(SYS_gettid);
	for (;;) {
		while (w->state == IDLE)
			pthread_cond_wait(&w->changed, &lock);
		pthread_mutex_unlock(&lock);
		w->type->run(w->job);
		pthread_mutex_lock(&lock);
		if (w->state == LEFT_BEHIND) {
			pthread_mutex_unlock(&lock);
			w->type->discard(w->job);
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

static struct worker *worker_for(const struct vp_account *account)
{
	struct worker *found = NULL;
	for (size_t i = 0; i < WORKERS; i++) {
		struct worker *w = &workers[i];
		/* Root is not held to account for one process on a hung filesystem. */
		if (w->state == LEFT_BEHIND && w->account.user == account->user &&
		    (account->user || w->account.scope == account->scope))
			return NULL;
		if (!found && w->state != LEFT_BEHIND &&
		    ((!account->user && !account->exited) || i < WORKERS_FOR_USERS))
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
		if (pthread_cond_timedwait(&w->changed, &lock, &limit) == 0)
			continue;
		blocked += is_blocked(w->tid);
		pthread_mutex_unlock(&lock);
		if (idle_work)
			idle_work(idle_context);
		pthread_mutex_lock(&lock);
	}
	return w->state == IDLE;
}

static bool hand_over(struct worker *w, const struct vp_job_type *type, void *job)
{
	w->type = type;
	w->job = memcpy(vp_alloc(type->size), job, type->size);
	w->state = BUSY;
	pthread_mutex_unlock(&lock);
	pthread_cond_broadcast(&w->changed);
	pthread_mutex_lock(&lock);
	if (!await(w)) {
		w->state = LEFT_BEHIND;
		return false;
	}
	memcpy(job, w->job, type->size);
	free(w->job);
	return true;
}

struct vp_account vp_account_of(uint32_t pid)
{
	char path[32];
	struct stat st;
	snprintf(path, sizeof(path), "/proc/%u", pid);
	bool exited = stat(path, &st) < 0;
	return (struct vp_account){ exited ? 0 : st.st_uid, pid, pid, exited };
}

void vp_watchdog_set_idle_work(void (*work_to_do)(void *context), void *context)
{
	idle_work = work_to_do;
	idle_context = context;
}

bool vp_watchdog_run(struct vp_account account, const struct vp_job_type *type, void *job)
{
	uint64_t began = vp_now();
	pthread_mutex_lock(&lock);
	struct worker *w =
		vp_token_bucket_allows(account.user, began) ? worker_for(&account) : NULL;
	if (w)
		w->account = account;
	bool done = w && hand_over(w, type, job);
	pthread_mutex_unlock(&lock);
	if (w)
		vp_token_bucket_charge(account.user, began, vp_now());
	else
		type->discard(job);
	skipped = done ? skipped : account.pid;
	return done;
}

uint32_t vp_watchdog_take_skipped(void)
{
	uint32_t pid = skipped;
	skipped = 0;
	return pid;
}
