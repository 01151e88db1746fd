/* changes KIND: a process that changes under the agent's eyes. Each phase runs under a name of its
 * own, which tells what its samples may be called. */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096UL
#define REMAPS 70000

static const char *kind;

static long milliseconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* It lasts for several of the agent's heartbeats, and works for a third of that. */
static void run_phase(const char *phase, void (*work)(void))
{
	char name[16];
	snprintf(name, sizeof(name), "%s-%s", kind, phase);
	prctl(PR_SET_NAME, name);
	for (int round = 0; round < 10; round++) {
		for (long end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + 12;
		     milliseconds(CLOCK_THREAD_CPUTIME_ID) < end;)
			work();
		usleep(25000);
	}
}

__attribute__((noinline)) static void native(void)
{
	for (volatile int i = 0; i < 300000; i++)
		continue;
}

static void write_map(const void *code, const char *name)
{
	char path[32];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	if (!strcmp(kind, "unlink"))
		unlink(path);
	int map = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	dprintf(map, "%lx 10 %s\n", (unsigned long)code, name);
	close(map);
}

/* One address has two names in turn: in a map that is written anew, or in a child's own. */
static int jit(void)
{
	/* mov ecx, 0x40000; again: dec ecx; jnz again; ret */
	static const uint8_t loop[] = { 0xb9, 0, 0, 4, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3 };
	void *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(code, loop, sizeof(loop));
	write_map(code, "old_code");
	mprotect(code, PAGE, PROT_READ | PROT_EXEC);
	run_phase("old", (void (*)(void))code);
	if (!strcmp(kind, "fork") && fork())
		return wait(NULL) < 0;
	write_map(code, "new_code");
	run_phase("new", (void (*)(void))code);
	return 0;
}

static void *outlive(void *main_thread)
{
	pthread_join(*(pthread_t *)main_thread, NULL);
	close(STDOUT_FILENO);
	while (access("go", F_OK))
		usleep(10000);
	run_phase("on", native);
	return NULL;
}

/* Closes its output once the main thread has exited, and works once the file "go" is there. */
static int headless(void)
{
	static pthread_t main_thread, other;
	main_thread = pthread_self();
	pthread_create(&other, NULL, outlive, &main_thread);
	pthread_exit(NULL);
}

static int remap(void)
{
	int self = open("/proc/self/exe", O_RDONLY);
	char *area = mmap(NULL, REMAPS * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (size_t i = REMAPS; i--;) {
		if (mmap(area + i * PAGE, PAGE, PROT_EXEC, MAP_PRIVATE | MAP_FIXED, self, 0) ==
		    MAP_FAILED)
			return 1;
		munmap(area + i * PAGE, PAGE);
		if (i % 1000 == 0)
			usleep(5000);
	}
	run_phase("after", native);
	return 0;
}

int main(int argc, char **argv)
{
	kind = argv[argc - 1];
	return !strcmp(kind, "headless") ? headless() : !strcmp(kind, "remap") ? remap() : jit();
}
