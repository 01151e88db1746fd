/* Reads how a VM is set up. QEMU's command line says that with and without libvirt, and has the CPU
 * model as libvirt has expanded it. */
#include "host/base/files.h"
#include "host/counters/reader.h"
#include "host/vm/command_line.h"
#include "host/vm/cpu_model.h"
#include "host/vm/process.h"

#include <sys/utsname.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define CPUID_HAS_HYPERVISOR (1U << 31)
#define CPUID_HYPERVISOR_LEAF 0x40000000

struct host {
	struct utsname system;
	char *flags;
	char hypervisor[13];
};

struct vmm {
	char *qemu_arch; /* NULL for any other VMM */
	bool uses_kvm;
};

static void read_hypervisor(struct host *host)
{
#ifdef __x86_64__
	unsigned eax, words[3];
	__cpuid(1, eax, words[0], words[1], words[2]);
	if (!(words[1] & CPUID_HAS_HYPERVISOR))
		return;
	__cpuid(CPUID_HYPERVISOR_LEAF, eax, words[0], words[1], words[2]);
	memcpy(host->hypervisor, words, sizeof(words));
#else
	(void)host;
#endif
}

static void begin(struct vp_poll *poll)
{
	struct host *host = poll->state;
	if (!host) {
		host = poll->state = g_new0(struct host, 1);
		uname(&host->system);
		host->flags = vp_cpu_flags(poll->root);
		read_hypervisor(host);
	}
	g_autofree char *kvm = g_strconcat(poll->root, "/sys/class/misc/kvm", NULL);
	vp_reading_put(poll->reading, VP_OF_HOST, VP_COUNTER_HOST_HAS_KVM, access(kvm, F_OK) == 0);
	vp_reading_put_text(poll->reading, VP_OF_HOST, VP_COUNTER_HOST_ARCH, host->system.machine);
	vp_reading_put_text(poll->reading, VP_OF_HOST, VP_COUNTER_HOST_HYPERVISOR,
			    host->hypervisor);
}

/* The RHEL family calls its QEMU qemu-kvm, and Proxmox calls it kvm. */
static char *qemu_arch_of(const char *program, const struct host *host)
{
	g_autofree char *name = g_path_get_basename(program ? program : "");
	if (g_str_has_prefix(name, "qemu-system-"))
		return vp_printable(name + strlen("qemu-system-"), 32);
	return !strcmp(name, "qemu-kvm") || !strcmp(name, "kvm") ? g_strdup(host->system.machine)
								 : NULL;
}

/* QEMU may be told to fall back to emulation, so only its descriptors say what it has got. It takes
 * privilege to see those, and libvirt's type of the domain serves otherwise. */
static void read_accelerator(struct vp_poll *poll, const struct vp_polled_vm *vm, struct vmm *vmm)
{
	vmm->uses_kvm = vmm->uses_kvm || vm->kvm_directory ||
			vp_process_descriptors(vm->pid, "anon_inode:kvm-vm");
	g_autofree char *type = vm->xml ? vp_xml_text(vm->xml, "/domain/@type") : NULL;
	if (vmm->uses_kvm || !g_strcmp0(type, "kvm"))
		vp_reading_put_text(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_EMULATES, "");
	else if (vmm->qemu_arch && (type || vp_process_descriptors(vm->pid, "*")))
		vp_reading_put_text(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_EMULATES,
				    vmm->qemu_arch);
}

static void read_x86_cpu(struct vp_poll *poll, struct vp_owner owner, const char *option)
{
	const struct host *host = poll->state;
	g_autofree char *model = vp_cpu_model_name(option);
	g_autofree char *hidden = vp_cpu_model_hides(option, host->flags);
	bool has_kvmclock = vp_cpu_model_has(option, "kvmclock", true) &&
			    vp_cpu_model_has(option, "kvm", true),
	     has_hv_time = vp_cpu_model_has(option, "hv-time",
					    vp_cpu_model_has(option, "hv-passthrough", false));
	g_autofree char *clocks = g_strstrip(
		g_strconcat(has_kvmclock ? "kvmclock " : "", has_hv_time ? "hv-time" : "", NULL));
	vp_reading_put_text(poll->reading, owner, VP_COUNTER_CPU_MODEL, model);
	vp_reading_put_text(poll->reading, owner, VP_COUNTER_CPU_HIDES, hidden);
	vp_reading_put_text(poll->reading, owner, VP_COUNTER_CLOCKS, clocks);
}

static void read_pins(struct vp_poll *poll, const struct vp_polled_vm *vm)
{
	for (guint index = 0; index < vm->vcpu_tids->len; index++) {
		uint32_t tid = g_array_index(vm->vcpu_tids, uint32_t, index);
		g_autofree char *task = g_strdup_printf("%s/task/%u", vm->proc, tid);
		g_autofree char *cpus = vp_thread_cpus(task);
		if (!cpus)
			continue;
		vp_reading_put(poll->reading, VP_OF_TID(vm->pid, tid), VP_COUNTER_VCPU_INDEX,
			       index);
		vp_reading_put_text(poll->reading, VP_OF_TID(vm->pid, tid), VP_COUNTER_VCPU_CPUS,
				    cpus);
	}
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	struct vmm *vmm = *state;
	if (!vmm) {
		vmm = *state = g_new0(struct vmm, 1);
		vmm->qemu_arch = qemu_arch_of(vm->command_line[0], poll->state);
	}
	read_accelerator(poll, vm, vmm);
	read_pins(poll, vm);
	if (!vmm->qemu_arch) {
		vp_poll_unread(poll, vm->pid, VP_AREA_SETUP,
			       "its VMM is not QEMU, so its CPU model and its clock are unknown");
		return;
	}
	const char *smp = vp_command_line_option(vm->command_line, "smp");
	vp_reading_put_text(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_TOPOLOGY, smp ? smp : "1");
	if (!strcmp(vmm->qemu_arch, "x86_64"))
		read_x86_cpu(poll, VP_OF_VM(vm->pid),
			     vp_command_line_option(vm->command_line, "cpu"));
}

static void free_host(void *host)
{
	g_free(((struct host *)host)->flags);
	g_free(host);
}

static void free_vmm(void *pointer)
{
	struct vmm *vmm = pointer;
	g_free(vmm->qemu_arch);
	g_free(vmm);
}

const struct vp_counter_reader vp_setup_reader = { .name = "setup",
						   .pace = VP_PACE_RARE,
						   .begin = begin,
						   .read_vm = read_vm,
						   .free_state = free_host,
						   .free_vm_state = free_vmm };
