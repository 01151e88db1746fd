/* A 32-bit program that asks its vDSO for the time, over and over. It needs no 32-bit libc. */
#include <elf.h>
#include <stddef.h>
#include <stdint.h>

#define CALLS 3000000
#define CLOCK_MONOTONIC_COARSE 6 /* which needs no system call with any clocksource */

typedef int get_time(int clock, void *time);

enum {
	EXIT = 1,
	READ = 3,
	WRITE
};

static void system_call(int number, int first, const void *byte)
{
	__asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(byte), "d"(1) : "memory");
}

static int same(const char *a, const char *b)
{
	while (*a && *a == *b)
		a++, b++;
	return *a == *b;
}

static get_time *find(const char *vdso, const char *name)
{
	const Elf32_Ehdr *header = (const void *)vdso;
	const Elf32_Shdr *sections = (const void *)(vdso + header->e_shoff);
	for (const Elf32_Shdr *s = sections; s < sections + header->e_shnum; s++) {
		const Elf32_Sym *symbols = (const void *)(vdso + s->sh_offset);
		for (size_t i = 0; s->sh_type == SHT_DYNSYM && i < s->sh_size / sizeof(*symbols);
		     i++)
			if (same(vdso + sections[s->sh_link].sh_offset + symbols[i].st_name, name))
				return (get_time *)(vdso + symbols[i].st_value);
	}
	return NULL;
}

/* The stack holds the arguments, the environment and the auxiliary vector. */
__attribute__((used)) static void run(const uint32_t *stack)
{
	for (stack += *stack + 2; *stack++;)
		continue;
	while (*stack != AT_SYSINFO_EHDR)
		stack += 2;
	get_time *call = find((const char *)(uintptr_t)stack[1], "__vdso_clock_gettime");
	uint64_t time[2];
	for (int i = 0; i < CALLS; i++)
		call(CLOCK_MONOTONIC_COARSE, time);
	/* As jit.c does, it prints a line and stays until its input ends. */
	system_call(WRITE, 1, "\n");
	system_call(READ, 0, time);
	system_call(EXIT, 0, NULL);
}

#ifdef __i386__
__asm__(".globl _start\n_start: push %esp; call run");
#endif
