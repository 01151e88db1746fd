/* frames SHAPE MILLISECONDS: spins below a known chain of calls. It is built as distributions build
 * their programs: optimised, and without frame pointers. With LINGER set, it then closes its
 * output and waits for the end of its input. */
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, used))
/* Keeps the call before it from becoming a jump. */
#define STAY() __asm__ volatile("" ::: "memory")

static double limit;

static inline __attribute__((always_inline)) int has_time(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6 < limit;
}

FRAME static void spin(void)
{
	while (has_time())
		for (volatile int i = 0; i < 200000; i++)
			continue;
}

FRAME static int compare(const void *a, const void *b)
{
	spin();
	return *(const int *)a - *(const int *)b;
}

FRAME static void callback(void)
{
	int numbers[] = { 2, 1 };
	qsort(numbers, 2, sizeof(int), compare);
	STAY();
}

FRAME static void *worker(void *unused)
{
	spin();
	STAY();
	return unused;
}

FRAME static void thread(void)
{
	pthread_t other;
	pthread_create(&other, NULL, worker, NULL);
	pthread_join(other, NULL);
}

FRAME static void handler(int number)
{
	(void)number;
	spin();
	STAY();
}

FRAME static void signalled(void)
{
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
	STAY();
}

FRAME static void realigned(size_t size)
{
	_Alignas(256) char aligned[256];
	char *room = memset(alloca(size), 1, size);
	__asm__ volatile("" ::"r"(room), "r"(aligned) : "memory");
	spin();
	STAY();
}

FRAME static void varying(void)
{
	realigned(30000 + (size_t)getpid() % 1000);
	STAY();
}

/* NOLINTNEXTLINE(misc-no-recursion) */
FRAME static void recurse(int depth)
{
	if (depth)
		recurse(depth - 1);
	else
		spin();
	STAY();
}

FRAME static void deep(void)
{
	recurse(99);
	STAY();
}

FRAME static void deeper(void)
{
	recurse(1000);
	STAY();
}

FRAME static void bottomless(void)
{
	recurse(10000);
	STAY();
}

FRAME static void oversized(void)
{
	realigned(100000 + (size_t)getpid() % 1000);
	STAY();
}

FRAME static void system_call(void)
{
	static char block[1 << 20];
	int fd = open("/dev/zero", O_RDONLY);
	while (has_time() && read(fd, block, sizeof(block)) > 0)
		continue;
	STAY();
}

/* Much of this time goes to PLT stubs and to the vDSO. */
FRAME static void stubs(void)
{
	while (has_time())
		for (int i = 0; i < 20000; i++)
			time(NULL);
	STAY();
}

static void (*copy_code(const void *code, size_t size))(void (*)(void))
{
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return (void (*)(void (*)(void)))memcpy(page, code, size);
}

FRAME static void jit(void)
{
	/* push %rbp; mov %rsp, %rbp; sub $64, %rsp; call *%rdi; leave; ret */
	static const char code[] = "\x55\x48\x89\xe5\x48\x83\xec\x40\xff\xd7\xc9\xc3";
	copy_code(code, sizeof(code))(spin);
	STAY();
}

FRAME static void jit_without_frame(void)
{
	/* push %rbp; mov %rdi, %rbp; call *%rdi; pop %rbp; ret */
	static const char code[] = "\x55\x48\x89\xfd\xff\xd7\x5d\xc3";
	copy_code(code, sizeof(code))(spin);
	STAY();
}

/* The code of CPython 3.13 for -X perf. */
FRAME static void trampoline(void)
{
	/* sub $8, %rsp; call *%rdi; add $8, %rsp; ret */
	static const char code[] = "\x48\x83\xec\x08\xff\xd7\x48\x83\xc4\x08\xc3";
	copy_code(code, sizeof(code))(spin);
	STAY();
}

/* Only the jitdump says how large this frame is. */
FRAME static void described(void)
{
	/* sub $24, %rsp; call *%rdi; add $24, %rsp; ret */
	static const char code[16] = "\x48\x83\xec\x18\xff\xd7\x48\x83\xc4\x18\xc3";
	static const char eh_frame[48] =
		"\x14\0\0\0\0\0\0\0\1zR\0\1\x78\x10\1\x1b\x0c\7\x08\x90\1\0\0"
		"\x14\0\0\0\x1c\0\0\0\xd0\xff\xff\xff\x10\0\0\0\0\x44\x0e\x20\x46\x0e\x08";
	void (*run)(void (*)(void)) = copy_code(code, sizeof(code));
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	const uint64_t pid = (uint64_t)getpid(),
		       time = (uint64_t)(now.tv_sec * 1000000000 + now.tv_nsec),
		       at = (uintptr_t)run;
	const uint64_t header[] = { 0x14a695444, 40 | 62ULL << 32, pid << 32, time, 0 };
	const uint64_t unwinding[] = { 4 | (40 + sizeof(eh_frame)) << 32, time, sizeof(eh_frame), 0,
				       0 };
	const uint64_t load[] = {
		(64 + sizeof(code)) << 32, time, pid | pid << 32, at, at, sizeof(code), 0, 'f'
	};
	char path[32];
	snprintf(path, sizeof(path), "jit-%d.dump", getpid());
	FILE *dump = fopen(path, "w+");
	fwrite(header, sizeof(header), 1, dump);
	fwrite(unwinding, sizeof(unwinding), 1, dump);
	fwrite(eh_frame, sizeof(eh_frame), 1, dump);
	fwrite(load, sizeof(load), 1, dump);
	fwrite(code, sizeof(code), 1, dump);
	if (!fflush(dump) &&
	    mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) != MAP_FAILED)
		run(spin);
	fclose(dump);
}

/* The alloca gives this a frame pointer, which the code that it calls leaves as it is. */
FRAME static void lender(size_t size)
{
	/* sub $24, %rsp; call *%rdi; add $24, %rsp; ret */
	static const char code[] = "\x48\x83\xec\x18\xff\xd7\x48\x83\xc4\x18\xc3";
	__asm__ volatile("" ::"r"(alloca(size)) : "memory");
	copy_code(code, sizeof(code))(spin);
	STAY();
}

FRAME static void borrowed(void)
{
	lender((size_t)getpid() % 1000);
	STAY();
}

/* Nothing says how large this frame is: the code leaves by a computed jump, and the frame pointer
 * is its caller's. */
FRAME static void lend_to_jumper(size_t size)
{
	/* lea 6(%rip), %rax; push %rax; call *%rdi; pop %rax; jmp *%rax; ret */
	static const char code[] = "\x48\x8d\x05\x06\0\0\0\x50\xff\xd7\x58\xff\xe0\xc3";
	__asm__ volatile("" ::"r"(alloca(size)) : "memory");
	copy_code(code, sizeof(code))(spin);
	STAY();
}

FRAME static void unprovable(void)
{
	lend_to_jumper((size_t)getpid() % 1000);
	STAY();
}

FRAME static void on_own_stack(void)
{
	spin();
	STAY();
}

FRAME static void coroutine(void)
{
	static char stack[32768];
	ucontext_t here, there;
	getcontext(&there);
	there.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	there.uc_link = &here;
	makecontext(&there, on_own_stack, 0);
	swapcontext(&here, &there);
}

/* As in hand-written code, the description misses a push, here that of a function's address. */
FRAME static void misdescribed(void)
{
#ifdef __x86_64__
	__asm__ volatile("push %0; push %0; call *%1; add $16, %%rsp" ::"r"((uintptr_t)deep + 1),
			 "r"(spin)
			 : "memory");
#endif
	exit(0);
}

/* Only a table can describe this frame, since no way through the code takes it down. */
FRAME static void last(void)
{
	spin();
	_exit(0);
}

FRAME static void sparse_buffer(void)
{
	char line[20000];
	line[0] = 1;
	__asm__ volatile("" ::"r"(line) : "memory");
	spin();
	STAY();
}

FRAME static void *sparse_worker(void *unused)
{
	sparse_buffer();
	STAY();
	return unused;
}

/* The kernel's copy ends at the first page of the new stack that was never touched. */
FRAME static void sparse(void)
{
	pthread_t other;
	pthread_attr_t no_huge_page;
	pthread_attr_init(&no_huge_page);
	pthread_attr_setstacksize(&no_huge_page, 1 << 17);
	pthread_create(&other, &no_huge_page, sparse_worker, NULL);
	pthread_join(other, NULL);
}

FRAME static void *idler(void *unused)
{
	return unused;
}

FRAME static void starter(void)
{
	for (pthread_t other; has_time() && !pthread_create(&other, NULL, idler, NULL);)
		pthread_join(other, NULL);
	STAY();
}

#ifdef __x86_64__
/* `scratch` has no table, and does not write the word where `stale` last had a return address.
 * `by_rax` is described by a register that only its own callee preserves. */
__asm__(".pushsection .text\n"
	".type count_down, @function; count_down: .cfi_startproc\n"
	"	mov $200000, %ecx; 1: dec %ecx; jnz 1b; ret\n"
	".cfi_endproc; .size count_down, . - count_down\n"
	".type by_rax, @function; by_rax: .cfi_startproc\n"
	"	mov %rsp, %rax; .cfi_def_cfa_register %rax; and $-256, %rsp; call count_down\n"
	"	mov %rax, %rsp; .cfi_def_cfa_register %rsp; ret\n"
	".cfi_endproc; .size by_rax, . - by_rax\n"
	".type has_ended, @function; has_ended: push %rax; call idler; pop %rax; ret\n"
	".size has_ended, . - has_ended\n"
	".type scratch, @function; scratch:\n"
	"	sub $16, %rsp; mov $200000, %ecx; 1: dec %ecx; jnz 1b; add $16, %rsp; ret\n"
	".size scratch, . - scratch\n"
	/* The loop of `threaded` looks like a tail call, with such a word on top of the stack. */
	".type calls_pointer, @function; calls_pointer:\n"
	"	push %rax; lea idler(%rip), %rax; call *%rax; pop %rax; ret\n"
	".size calls_pointer, . - calls_pointer\n"
	".lcomm next_step, 8\n"
	".type threaded, @function; threaded:\n"
	"	sub $16, %rsp; mov $100000, %ecx\n"
	"1:	lea 1b(%rip), %rax; lea 2f(%rip), %rdx; dec %ecx; cmovz %rdx, %rax\n"
	"	mov %rax, next_step(%rip); jmp *next_step(%rip)\n"
	"2:	add $16, %rsp; ret\n"
	".size threaded, . - threaded\n"
	/* `pointing` has its variables' address in rbp, and the second one is such a word. */
	".type pointing, @function; pointing:\n"
	"	mov %rbp, %r11; sub $24, %rsp; mov %rsp, %rbp; movq $0, (%rbp); mov $100000, %ecx\n"
	"1:	lea 1b(%rip), %rax; lea 2f(%rip), %rdx; dec %ecx; cmovz %rdx, %rax; jmp *%rax\n"
	"2:	mov %r11, %rbp; add $24, %rsp; ret\n"
	".size pointing, . - pointing\n"
	".popsection");
void by_rax(void), has_ended(void), scratch(void);
void calls_pointer(void), threaded(void), pointing(void);
#else
#define by_rax spin
#define has_ended spin
#define scratch spin
#define calls_pointer spin
#define threaded spin
#define pointing spin
#endif

FRAME static void stale(void)
{
	while (has_time()) {
		has_ended();
		scratch();
	}
	STAY();
}

FRAME static void jumping(void)
{
	while (has_time()) {
		calls_pointer();
		threaded();
	}
	STAY();
}

FRAME static void false_record(void)
{
	while (has_time()) {
		calls_pointer();
		pointing();
	}
	STAY();
}

FRAME static void scratch_register(void)
{
	while (has_time())
		by_rax();
	STAY();
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} shapes[] = { { "callback", callback },
		       { "thread", thread },
		       { "signal", signalled },
		       { "varying", varying },
		       { "deep", deep },
		       { "deeper", deeper },
		       { "borrowed", borrowed },
		       { "trampoline", trampoline },
		       { "unprovable", unprovable },
		       { "last", last },
		       { "sparse", sparse },
		       { "starter", starter },
		       { "stale", stale },
		       { "record", false_record },
		       { "jumping", jumping },
		       { "rax", scratch_register },
		       { "described", described },
		       { "bottomless", bottomless },
		       { "oversized", oversized },
		       { "syscall", system_call },
		       { "stubs", stubs },
		       { "jit", jit },
		       { "coroutine", coroutine },
		       { "wrong", misdescribed },
		       { "frameless", jit_without_frame } };
	for (size_t i = 0; argc == 3 && i < sizeof(shapes) / sizeof(shapes[0]); i++) {
		if (strcmp(argv[1], shapes[i].name) != 0)
			continue;
		limit = strtod(argv[2], NULL);
		shapes[i].run();
		/* A JIT's code is read from its process, which a test can keep until that is done.
		 */
		if (getenv("LINGER") && !close(STDOUT_FILENO))
			getchar();
		return 0;
	}
	return 2;
}
