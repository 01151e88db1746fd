/* Keeps some of an emulated machine's static keys switched on, from a process in the background.
 *
 * The kernel patches its own text when such a key changes, by way of a breakpoint. QEMU before 8.1
 * can keep running the breakpoint if another CPU translates that code meanwhile, and the kernel
 * then hangs or panics. KVM changes these keys whenever a VM starts, and perf whenever it starts to
 * record. */
#include <fcntl.h>
#include <linux/kvm.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MSR_APIC_BASE 0x1b

/* Only the vCPU stays open, so that this process does not pass for a VMM. */
static int open_vcpu(int kvm, int with_apic)
{
	int vm = ioctl(kvm, KVM_CREATE_VM, 0);
	if (with_apic)
		ioctl(vm, KVM_CREATE_IRQCHIP, 0);
	int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
	close(vm);
	return vcpu;
}

int main(void)
{
	/* One key is for vCPUs without an APIC, and two are for an APIC that is switched off. */
	int kvm = open("/dev/kvm", O_RDWR);
	union {
		struct kvm_msrs list;
		char room[sizeof(struct kvm_msrs) + sizeof(struct kvm_msr_entry)];
	} apic_off = { .room = { 0 } };
	apic_off.list.nmsrs = 1;
	apic_off.list.entries[0].index = MSR_APIC_BASE;
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_DUMMY };
	if (kvm >= 0 &&
	    (open_vcpu(kvm, 0) < 0 || ioctl(open_vcpu(kvm, 1), KVM_SET_MSRS, &apic_off) != 1))
		return 1;
	if (syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0)
		return 1;
	if (fork() == 0)
		pause();
	return 0;
}
