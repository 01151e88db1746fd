/* load KIND AMOUNT [ARGUMENT]...: work with a known answer. AMOUNT is milliseconds, or a count. */
#include <cpuid.h>
#include <dlfcn.h>
#include <errno.h>
#include <linux/bpf.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline)) static

static long amount;

static long now_us(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void repeat(void (*work)(void))
{
	for (long deadline = now_us() + amount * 1000; now_us() < deadline;)
		work();
}

FUNCTION void chain_inner(void)
{
	for (volatile int i = 0; i < 300000; i++)
		continue;
}

FUNCTION void chain_middle(void)
{
	chain_inner();
}

FUNCTION void chain_outer(void)
{
	chain_middle();
}

FUNCTION int chain(char **arguments)
{
	repeat(chain_outer);
	return *arguments != NULL;
}

FUNCTION int cpuid_loop(char **arguments)
{
	unsigned a, b, c, d;
	for (volatile long i = 0; i < amount; i++)
		__cpuid(0, a, b, c, d);
	return *arguments != NULL;
}

static int vdso(char **arguments)
{
	for (long deadline = now_us() + amount * 1000; now_us() < deadline;)
		for (int i = 0; i < 1000; i++)
			time(NULL);
	return *arguments != NULL;
}

/* One after the other, so that each gets the address of the last. */
static int plugins(char **paths)
{
	for (; *paths; paths++) {
		void *library = dlopen(*paths, RTLD_NOW);
		if (!library)
			return 1;
		void (*run)(void) = (void (*)(void))dlsym(library, "plugin_run");
		/* By CPU time, so that each gets the same on a busy machine. */
		for (clock_t end = clock() + amount * (CLOCKS_PER_SEC / 1000); clock() < end;)
			run();
		dlclose(library);
	}
	return 0;
}

/* Without a name it writes no perf map. */
static int jit(char **name)
{
	/* mov ecx, 0x40000; again: dec ecx; jnz again; ret */
	static const uint8_t code[] = { 0xb9, 0, 0, 4, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3 };
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, sizeof(code));
	mprotect(page, 4096, PROT_READ | PROT_EXEC);
	char path[32];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = *name ? fopen(path, "w") : NULL;
	if (map) {
		fprintf(map, "%lx %zx %s\n", (unsigned long)page, sizeof(code), *name);
		fclose(map);
	}
	repeat((void (*)(void))page);
	return 0;
}

static int bpf(char **name)
{
	enum {
		LENGTH = 2000
	};
	static struct bpf_insn code[LENGTH];
	for (int i = 0; i < LENGTH; i++)
		code[i] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_K | (i ? BPF_MUL : BPF_MOV),
					     .imm = 7 };
	code[LENGTH - 1] = (struct bpf_insn){ .code = BPF_JMP | BPF_EXIT };
	static union bpf_attr load, run;
	load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	load.insn_cnt = LENGTH;
	load.insns = (uintptr_t)code;
	load.license = (uintptr_t) "MIT";
	snprintf(load.prog_name, sizeof(load.prog_name), "%s", *name);
	static char packet[64];
	run.test.prog_fd = (uint32_t)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	run.test.data_in = (uintptr_t)packet;
	run.test.data_size_in = sizeof(packet);
	run.test.repeat = 1000;
	for (long deadline = now_us() + amount * 1000; now_us() < deadline;
	     run.test.data_size_out = 0)
		if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)) < 0 && errno != EINTR)
			return 1;
	return 0;
}

/* Two processes on one CPU yield to each other, so many times a second. */
static int switches(char **rate)
{
	long began = now_us(), each = strtol(*rate, NULL, 10) / 2, done = 0;
	pid_t child = fork();
	for (long now; (now = now_us() - began) < amount * 1000;) {
		for (long due = now * each / 1000000, turn = 0; done < due && turn < 10000;
		     done++, turn++)
			sched_yield();
		/* Both wake at the same moment. */
		long wake = began + now - now % 10000 + 10000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
				&(struct timespec){ wake / 1000000, wake % 1000000 * 1000 }, NULL);
	}
	return child < 0;
}

/* Runs a program so many times a second, one after the other. */
static int execs(char **rate_and_program)
{
	long period = 1000000 / strtol(*rate_and_program, NULL, 10);
	for (long due = now_us(), end = due + amount * 1000; now_us() < end; due += period) {
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
				&(struct timespec){ due / 1000000, due % 1000000 * 1000 }, NULL);
		pid_t child = fork();
		if (child == 0)
			_exit(execv(rate_and_program[1], rate_and_program + 1));
		int status;
		if (waitpid(child, &status, 0) < 0 || status)
			return 1;
	}
	return 0;
}

static uint8_t *jit_pages;

static void remap_next_page(void)
{
	static size_t turn;
	uint8_t *page = jit_pages + turn++ % 64 * 8192;
	mprotect(page, 4096, PROT_READ | PROT_WRITE);
	*page = 0xc3;
	mprotect(page, 4096, PROT_READ | PROT_EXEC);
	for (volatile int i = 0; i < 20000; i++)
		continue;
}

/* As a JIT does that never has a page both writable and executable. */
static int remaps(char **arguments)
{
	jit_pages = mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	repeat(remap_next_page);
	return *arguments != NULL;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*run)(char **arguments);
	} kinds[] = { { "chain", chain },	{ "cpuid", cpuid_loop }, { "vdso", vdso },
		      { "plugins", plugins },	{ "jit", jit },		 { "bpf", bpf },
		      { "switches", switches }, { "execs", execs },	 { "remaps", remaps } };
	amount = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
	for (size_t i = 0; amount && i < sizeof(kinds) / sizeof(kinds[0]); i++)
		if (!strcmp(argv[1], kinds[i].name))
			return kinds[i].run(argv + 3);
	return 2;
}
