/* jit KIND [OPTION]...: code that is made or moved at run time, with a known answer.
 *
 * The name of generated code ends in the slot that it spins in. Functions that follow each other at
 * one address spin in different slots, so a sample's address tells which of them ran. Each turn is
 * counted in CPU time. When its work is done it prints a line, and stays until its input ends. With
 * the option "early" it also stops in that way for one line, before its last turns. */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#define PAGE 4096
#define SLOT 64
#define SLOTS 4
#define CODE_SIZE ((size_t)SLOT * SLOTS)
#define TURN_NS 40000000
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RWX (RW | PROT_EXEC)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static char **options;
static int dump = -1;

static bool has(const char *option)
{
	for (char **at = options; *at; at++)
		if (!strcmp(*at, option))
			return true;
	return false;
}

static uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void take_turn(void *code)
{
	for (uint64_t end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + TURN_NS;
	     clock_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
		((void (*)(void))code)();
}

static void stop(void)
{
	if (write(STDOUT_FILENO, "\n", 1) < 0 || getchar() < 0)
		exit(0);
}

static void await_recording(void)
{
	if (has("early"))
		stop();
}

/* Returns its entry. */
static uint8_t *generate(uint8_t *code, size_t slot)
{
	/* mov ecx, 0x40000; again: dec ecx; jnz again; ret */
	static const uint8_t spin[] = { 0xb9, 0, 0, 4, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3 };
	memset(code, 0xf0 + (int)slot, CODE_SIZE);
	return memcpy(code + slot * SLOT, spin, sizeof(spin));
}

static void put(const void *bytes, size_t len)
{
	if (write(dump, bytes, len) < 0)
		exit(1);
}

static void put_words(uint64_t first, uint64_t second)
{
	put((uint64_t[]){ first, second }, 2 * sizeof(uint64_t));
}

static uint64_t pid_and_tid(void)
{
	return (uint64_t)getpid() << 32 | (uint64_t)getpid();
}

static void put_prefix(uint64_t kind, uint64_t size)
{
	put_words(kind | size << 32,
		  has("tsc") ? __rdtsc()
			     : clock_ns(has("realtime") ? CLOCK_REALTIME : CLOCK_MONOTONIC));
}

static void open_dump(void)
{
	char path[32];
	snprintf(path, sizeof(path), "jit-%d.dump", getpid());
	dump = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
	void *marker = mmap(NULL, PAGE, RX, MAP_PRIVATE, dump, 0);
	if (has("unmapped"))
		munmap(marker, PAGE);
	if (has("deleted"))
		unlink(path);
	put((uint32_t[]){ 0x4a695444, 1, 40, 62, 0, (uint32_t)getpid(), 0, 0, has("tsc"), 0 }, 40);
}

static uint8_t *load(uint8_t *code, const char *name, size_t slot, uint64_t index)
{
	uint8_t *entry = generate(code, slot);
	put_prefix(0, 56 + strlen(name) + 1 + CODE_SIZE);
	put_words(pid_and_tid(), (uintptr_t)code);
	put((uint64_t[]){ (uintptr_t)code, CODE_SIZE, index }, 24);
	put(name, strlen(name) + 1);
	put(code, CODE_SIZE);
	return entry;
}

static uint8_t *move(uint8_t *from, uint8_t *to, uint64_t index)
{
	memcpy(to, from, CODE_SIZE);
	put_prefix(1, 64);
	put_words(pid_and_tid(), (uintptr_t)to);
	put_words((uintptr_t)from, (uintptr_t)to);
	put_words(CODE_SIZE, index);
	return to;
}

static void write_perf_map(const uint8_t *code, const char *name)
{
	char path[32];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "a");
	fprintf(map, "%lx %zx %s\n", (unsigned long)code, CODE_SIZE, name);
	fclose(map);
}

/* Two functions follow each other at one address, and then a third moves there. */
static void reuse(void)
{
	uint8_t *page = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0), *other = page + CODE_SIZE;
	open_dump();
	take_turn(load(page, "first_0", 0, 1));
	take_turn(load(page, "second_1", 1, 2));
	take_turn(load(other, "moved_2", 2, 3));
	move(other, page, 3);
	await_recording();
	take_turn(page + 2 * (size_t)SLOT);
	take_turn(load(page + 2 * CODE_SIZE, "alone_3", 3, 4));
	if (has("perf-map")) {
		write_perf_map(page + 3 * CODE_SIZE, "mapped_0");
		take_turn(generate(page + 3 * CODE_SIZE, 0));
	}
}

/* As with stdio, the file ends inside a record, and the next one is never written. */
static void hold_back(void)
{
	uint8_t *page = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0);
	open_dump();
	load(page, "replaced_0", 0, 1);
	uint8_t *kept = load(page + CODE_SIZE, "kept_1", 1, 2);
	put_prefix(2, PAGE);
	generate(page, 2);
	await_recording();
	take_turn(page + 2 * (size_t)SLOT);
	take_turn(kept);
}

/* Every further argument is the name of a function. */
static void names(void)
{
	uint8_t *page = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0);
	if (has("dump"))
		open_dump();
	for (char **name = options + 1; *name; name++, page += CODE_SIZE) {
		if (dump < 0)
			write_perf_map(page, *name);
		take_turn(dump < 0 ? generate(page, 0) : load(page, *name, 0, (uintptr_t)page));
	}
}

/* The code is written through one map, and run through another. */
static void dual_map(void)
{
	int fd = has("file") ? open(".", O_TMPFILE | O_RDWR, 0600) : memfd_create("code", 0);
	if (ftruncate(fd, 4L * PAGE) < 0)
		exit(1);
	uint8_t *code = mmap(NULL, PAGE, RX, MAP_SHARED, fd, 2L * PAGE);
	generate(mmap(NULL, PAGE, RW, MAP_SHARED, fd, 2L * PAGE), 0);
	write_perf_map(code, "shared_0");
	await_recording();
	take_turn(code);
}

#define OWN_PAGE __attribute__((noinline, section("moved"), aligned(PAGE))) static

OWN_PAGE void copied(void)
{
	for (volatile int i = 0; i < 100000; i++)
		continue;
}

OWN_PAGE void overwritten(void)
{
	for (volatile int i = 0; i < 200000; i++)
		continue;
}

/* It keeps other code off the page before. */
OWN_PAGE void after_copies(void)
{
}

/* Of two pages of text, one is copied to anonymous memory, and one gives way to other code. */
static void copy_text(void)
{
	static uint8_t saved[2 * PAGE];
	uint8_t *text = (uint8_t *)copied, *other = (uint8_t *)overwritten;
	after_copies();
	memcpy(saved, text, sizeof(saved));
	if (other != text + PAGE ||
	    mmap(text, sizeof(saved), has("rwx") ? RWX : RW, ANONYMOUS | MAP_FIXED, -1, 0) != text)
		exit(1);
	memcpy(text, saved, sizeof(saved));
	generate(other, 0);
	write_perf_map(other, "generated_0");
	mprotect(text, sizeof(saved), RX);
	await_recording();
	take_turn(text);
	take_turn(other);
	if (!has("again"))
		return;
	/* What was a copy need not stay one. */
	mprotect(text, PAGE, RWX);
	write_perf_map(text, "later_0");
	take_turn(generate(text, 0));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} kinds[] = { { "reuse", reuse },
		      { "hold-back", hold_back },
		      { "names", names },
		      { "dual-map", dual_map },
		      { "copy-text", copy_text } };
	options = argv + 2;
	for (size_t i = 0; argc > 1 && i < sizeof(kinds) / sizeof(kinds[0]); i++) {
		if (!strcmp(argv[1], kinds[i].name)) {
			kinds[i].run();
			stop();
			return 0;
		}
	}
	return 2;
}
