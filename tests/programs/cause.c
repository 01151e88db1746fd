/* cause KIND: does without end one thing that makes a VM slow. */
#include <cpuid.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define SERIAL_LINE_STATUS 0x3fd
#define TOUCHED_BYTES (48 << 20)
#define FRESH_BYTES (600 << 20)
#define PAGE 4096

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

static char *map_small_pages(size_t size)
{
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise(pages, size, MADV_NOHUGEPAGE);
	return pages;
}

/* Each round takes one fault of the guest's own, so /proc/vmstat counts the rounds. The pages stay
 * equal, so KSM can merge them. */
static void memory(void)
{
	for (volatile char *pages = map_small_pages(TOUCHED_BYTES);;) {
		for (size_t at = 0; at < TOUCHED_BYTES; at += PAGE)
			pages[at] = 1;
		madvise((char *)pages, PAGE, MADV_DONTNEED);
	}
}

static void fresh(void)
{
	for (volatile char *pages = map_small_pages(FRESH_BYTES);;) {
		for (size_t at = 0; at < FRESH_BYTES; at += PAGE)
			pages[at] = 1;
		madvise((char *)pages, FRESH_BYTES, MADV_DONTNEED);
	}
}

/* Runs a guest whose code is a loop round one instruction that makes an exit. */
static void nested(void)
{
	static const unsigned char cpuid_loop[] = { 0x0f, 0xa2, 0xeb, 0xfc };
	char *ram = memcpy(map_small_pages(PAGE), cpuid_loop, sizeof(cpuid_loop));
	int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
	ioctl(vm, KVM_SET_USER_MEMORY_REGION,
	      &(struct kvm_userspace_memory_region){ .memory_size = PAGE,
						     .userspace_addr = (unsigned long)ram });
	int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
	struct kvm_sregs segments;
	if (ioctl(vcpu, KVM_GET_SREGS, &segments) < 0)
		return;
	segments.cs.base = segments.cs.selector = 0;
	ioctl(vcpu, KVM_SET_SREGS, &segments);
	ioctl(vcpu, KVM_SET_REGS, &(struct kvm_regs){ .rflags = 2 });
	ioctl(vcpu, KVM_RUN, 0);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} kinds[] = { { "naps", naps },	  { "timers", timers }, { "cpuids", cpuids },
		      { "ipis", ipis },	  { "device", device }, { "memory", memory },
		      { "fresh", fresh }, { "nested", nested } };
	for (size_t i = 0; argc > 1 && i < sizeof(kinds) / sizeof(kinds[0]); i++)
		if (!strcmp(argv[1], kinds[i].name))
			kinds[i].run();
	return 2;
}
