/* For LD_PRELOAD: time passes HASTE times as fast, from the raw time HASTE_SINCE on. */
#include <dlfcn.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#define SECOND 1000000000
#define LEAST_WAIT_MS 10

static int (*real_clock_gettime)(clockid_t, struct timespec *);
static int (*real_poll)(struct pollfd *, nfds_t, int);
static int64_t haste, since;

static int64_t setting(const char *name)
{
	const char *text = getenv(name);
	return text ? strtoll(text, NULL, 10) : 1;
}

__attribute__((constructor)) static void set_up(void)
{
	*(void **)&real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
	*(void **)&real_poll = dlsym(RTLD_NEXT, "poll");
	haste = setting("HASTE");
	since = setting("HASTE_SINCE");
}

static int64_t real_time(clockid_t clock)
{
	struct timespec time = { 0 };
	if (!real_clock_gettime)
		set_up();
	real_clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int64_t time = real_time(clock_id);
	time += (real_time(CLOCK_MONOTONIC_RAW) - since) * (haste - 1);
	*tp = (struct timespec){ time / SECOND, time % SECOND };
	return 0;
}

int poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	return real_poll(fds, nfds, timeout < 0 ? timeout : (int)(timeout / haste) + LEAST_WAIT_MS);
}
