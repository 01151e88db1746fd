/* spin MILLISECONDS [threads|workers|naps]: runs one function. Every variant has the same layout
 * and runs another slot of it, so a sample given to the wrong program shows as never_runs. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef SLOT
#define SLOT 0
#define FIRST spin
#define SECOND never_runs_1
#define THIRD never_runs_2
#endif

#define DEFINE_SLOT(name)                                              \
	__attribute__((noinline, aligned(256))) static void name(void) \
	{                                                              \
		for (volatile int i = 0; i < 300000; i++)              \
			continue;                                      \
	}

DEFINE_SLOT(FIRST)
DEFINE_SLOT(SECOND)
DEFINE_SLOT(THIRD)

static void (*volatile slots[])(void) = { FIRST, SECOND, THIRD };
static long deadline;

static long milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *work(void *naps)
{
	for (unsigned round = 1; milliseconds() < deadline; round++) {
		slots[SLOT]();
		if (naps && round % 4 == 0)
			usleep(1000);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[2] : "";
	deadline = milliseconds() + strtol(argv[1], NULL, 10);
	if (!strcmp(mode, "threads")) {
		pthread_t thread;
		pthread_create(&thread, NULL, work, NULL);
		return pthread_join(thread, NULL);
	}
	/* The parent only waits, so it has no samples of its own. */
	if (!strcmp(mode, "workers") && fork() && fork()) {
		wait(NULL);
		return wait(NULL) < 0;
	}
	work(strcmp(mode, "naps") ? NULL : argv);
	return 0;
}
