/* cause KIND: does without end one thing that makes a VM slow. */
#include <cpuid.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define SERIAL_LINE_STATUS 0x3fd
#define TOUCHED_BYTES (48 << 20)

static void naps(void)
{
	for (;;)
		usleep(4000);
}

/* Each of these is the CPU's next timer, so the kernel has to program the hardware. */
static void timers(void)
{
	for (int fd = timerfd_create(CLOCK_MONOTONIC, 0);;)
		timerfd_settime(fd, 0, &(struct itimerspec){ .it_value.tv_nsec = 900000 }, NULL);
}

static void cpuids(void)
{
	for (unsigned a, b, c, d;;)
		__cpuid(0, a, b, c, d);
}

static void pin(int cpu)
{
	cpu_set_t set;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	sched_setaffinity(0, sizeof(set), &set);
}

static void *spin_on_the_other_cpu(void *unused)
{
	for (pin(1);;)
		continue;
	return unused;
}

static void ipis(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, spin_on_the_other_cpu, NULL);
	pin(0);
	syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
	for (;;)
		syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
}

static void device(void)
{
	/* The kernel reads the port, since a program's own `in` faults under emulated SVM. */
	char status;
	for (int fd = open("/dev/port", O_RDONLY); pread(fd, &status, 1, SERIAL_LINE_STATUS) == 1;)
		continue;
}

static void memory(void)
{
	static volatile char pages[TOUCHED_BYTES];
	for (size_t at = 0;; at = (at + 4096) % sizeof(pages))
		pages[at]++;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} kinds[] = { { "naps", naps }, { "timers", timers }, { "cpuids", cpuids },
		      { "ipis", ipis }, { "device", device }, { "memory", memory } };
	for (size_t i = 0; argc > 1 && i < sizeof(kinds) / sizeof(kinds[0]); i++)
		if (!strcmp(argv[1], kinds[i].name))
			kinds[i].run();
	return 2;
}
