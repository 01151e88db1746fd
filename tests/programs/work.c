/* work KIND ROUNDS: does a fixed amount of work, and prints the nanoseconds that it took. */
#include <cpuid.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define STEPS_A_ROUND 2000

static long long now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv)
{
	if (argc != 3 || (strcmp(argv[1], "quiet") != 0 && strcmp(argv[1], "exiting") != 0))
		return 2;
	int exits = !strcmp(argv[1], "exiting");
	long long start = now();
	for (long rounds = strtol(argv[2], NULL, 10); rounds > 0; rounds--) {
		for (volatile int step = 0; step < STEPS_A_ROUND; step++)
			continue;
		unsigned a, b, c, d;
		if (exits)
			__cpuid(0, a, b, c, d);
	}
	printf("%lld\n", now() - start);
	return 0;
}
