#include "guest-agent/base/watchdog.h"

#include "common/io.h"
#include "guest-agent/base/sysfs.h"
#include "guest-agent/base/token_bucket.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define WORKERS 64
/* These limit the threads that may be left behind. One bad file should not stop lookups on the rest
 * of its filesystem. */
#define MAX_ON_A_FILESYSTEM 2
#define MAX_OF_A_USER 4
#define MAX_OF_ALL_USERS 32 /* the rest stay free for root's processes */
#define STACK_SIZE (256U << 10)
#define TICK (50 * VP_MS)
#define BLOCKED_TICKS 20

enum state {
	UNSTARTED,
	IDLE,
	BUSY,
	DONE,
	LEFT_BEHIND
};

struct worker {
	pthread_cond_t changed;
	enum state state;
	pid_t tid;
	const struct vp_job_type *type;
	void *job;
	struct vp_account account;
	uint64_t device; /* of the filesystem that the job reads, or 0 */
	bool refused;
};

/* The workers are global, because a thread that is left behind outlives any session. */
static struct worker workers[WORKERS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local struct worker *self;
static struct vp_token_buckets buckets;
static uint32_t skipped;
static uint64_t failures;
static void (*idle_work)(void *context);
static void *idle_context;

static void *work(void *pointer)
{
	struct worker *w = self = pointer;
	pthread_mutex_lock(&lock);
	w->tid = (pid_t)syscall(SYS_gettid);
	for (;;) {
		while (w->state == IDLE || w->state == DONE)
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
		w->state = w->state == LEFT_BEHIND ? IDLE : DONE;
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

static bool is_roots(const struct vp_account *account)
{
	return !account->user && !account->exited;
}

static struct worker *worker_for(const struct vp_account *account)
{
	struct worker *found = NULL;
	unsigned of_user = 0, of_all_users = 0;
	for (struct worker *w = workers; w < workers + WORKERS; w++) {
		if (!found && (w->state == IDLE || w->state == UNSTARTED))
			found = w;
		if (w->state != LEFT_BEHIND)
			continue;
		of_all_users += !is_roots(&w->account);
		if (w->account.user != account->user)
			continue;
		if (!w->device && w->account.scope == account->scope)
			return NULL;
		of_user++;
	}
	if ((account->user && of_user >= MAX_OF_A_USER) ||
	    (!is_roots(account) && of_all_users >= MAX_OF_ALL_USERS))
		return NULL;
	return found && (found->state == IDLE || start(found)) ? found : NULL;
}

/* A thread that is only kept off the CPU, as in an overloaded VM, is waited for. */
static bool is_blocked(pid_t tid)
{
	char stat[128];
	vp_read_small(stat, sizeof(stat), "/proc/self/task/%d/stat", tid);
	return tid && !strstr(stat, ") R ");
}

/* The idle work may run jobs of its own, and is not called again during those jobs. */
static void do_idle_work(void)
{
	static bool under_way;
	if (!idle_work || under_way)
		return;
	under_way = true;
	idle_work(idle_context);
	under_way = false;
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
		do_idle_work();
		pthread_mutex_lock(&lock);
	}
	return w->state == DONE;
}

static bool hand_over(struct worker *w, const struct vp_job_type *type, void *job)
{
	w->type = type;
	w->device = 0;
	w->refused = false;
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
	w->state = IDLE;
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
		vp_token_bucket_allows(&buckets, account.user, began) ? worker_for(&account) : NULL;
	if (w)
		w->account = account;
	bool done = w && hand_over(w, type, job);
	bool refused = !w || (done && w->refused);
	pthread_mutex_unlock(&lock);
	if (w)
		vp_token_bucket_charge(&buckets, account.user, began, vp_now());
	if (refused)
		type->discard(job);
	if (refused || !done) {
		skipped = account.pid;
		failures++;
	}
	do_idle_work();
	return done && !refused;
}

bool vp_watchdog_enter_filesystem(uint64_t device)
{
	pthread_mutex_lock(&lock);
	unsigned blocked = 0;
	for (const struct worker *w = workers; w < workers + WORKERS; w++)
		blocked += w->state == LEFT_BEHIND && w->device == device &&
			   w->account.user == self->account.user;
	self->device = device;
	bool refused = self->refused |= blocked >= MAX_ON_A_FILESYSTEM;
	pthread_mutex_unlock(&lock);
	return !refused;
}

uint64_t vp_watchdog_failures(void)
{
	return failures;
}

uint32_t vp_watchdog_take_skipped(void)
{
	uint32_t pid = skipped;
	skipped = 0;
	return pid;
}
