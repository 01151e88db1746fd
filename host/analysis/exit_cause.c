#include "host/analysis/exit_cause.h"

/* Intel's qualification and AMD's EXITINFO1 both hold an I/O port in their second 16 bits. */
#define PORT_OF(info) ((info) >> 16 & 0xffff)
#define VMX_IO_IN 0x8
#define SVM_IO_IN 0x1
#define VMX_APIC_ACCESS_TYPE(info) ((info) >> 12 & 0xf)
#define VMX_APIC_ACCESS_WRITE 1
#define SVM_AVIC_WRITE (1ULL << 32)
#define APIC_OFFSET 0xff0
/* KVM sets a reserved bit in the page table entries of MMIO, so that it knows their faults. */
#define FAULT_RESERVED_BIT 0x8

#define APIC_BASE 0xfee00000
#define APIC_ICR 0x300
#define X2APIC_MSRS 0x800

struct known {
	enum vp_cause_kind kind;
	uint64_t first, last;
	const char *name, *category;
};

#define ONE(kind, number, name, category)            \
	{                                            \
		kind, number, number, name, category \
	}

/* Devices on a PCI bus lie where the guest puts them. The function that made the exit names their
 * driver. */
static const struct known known_causes[] = {
	ONE(VP_CAUSE_APIC, 0x080, "APIC task priority", NULL),
	ONE(VP_CAUSE_APIC, 0x0b0, "APIC end of interrupt", NULL),
	{ VP_CAUSE_APIC, APIC_ICR, 0x310, "APIC ICR", VP_CATEGORY_IPI },
	ONE(VP_CAUSE_APIC, 0x320, "APIC timer mode", VP_CATEGORY_TIMER),
	{ VP_CAUSE_APIC, 0x380, 0x390, "APIC timer", VP_CATEGORY_TIMER },
	ONE(VP_CAUSE_APIC, 0x3f0, "APIC self IPI", VP_CATEGORY_IPI),
	{ VP_CAUSE_APIC, 0, APIC_OFFSET, "APIC", NULL },

	ONE(VP_CAUSE_MSR, 0x48, "speculation control", NULL),
	ONE(VP_CAUSE_MSR, 0x49, "branch predictor barrier", NULL),
	{ VP_CAUSE_MSR, 0xe7, 0xe8, "MPERF and APERF", NULL },
	{ VP_CAUSE_MSR, 0x186, 0x18d, "PMU", NULL },
	ONE(VP_CAUSE_MSR, 0x1d9, "debug control", NULL),
	{ VP_CAUSE_MSR, 0x38d, 0x390, "PMU", NULL },
	ONE(VP_CAUSE_MSR, 0x6e0, "TSC deadline", VP_CATEGORY_TIMER),
	ONE(VP_CAUSE_MSR, 0x40000070, "Hyper-V end of interrupt", NULL),
	ONE(VP_CAUSE_MSR, 0x40000071, "Hyper-V ICR", VP_CATEGORY_IPI),
	{ VP_CAUSE_MSR, 0x400000b0, 0x400000b7, "Hyper-V timer", VP_CATEGORY_TIMER },
	ONE(VP_CAUSE_MSR, 0x4b564d07, "async page fault acknowledgement", VP_CATEGORY_RAM),
	{ VP_CAUSE_MSR, 0xc0010200, 0xc001020b, "PMU", NULL },

	{ VP_CAUSE_PORT, 0x20, 0x21, "PIC", VP_CATEGORY_DEVICE },
	{ VP_CAUSE_PORT, 0x40, 0x43, "PIT", VP_CATEGORY_DEVICE },
	{ VP_CAUSE_PORT, 0x60, 0x64, "keyboard controller", VP_CATEGORY_DEVICE },
	{ VP_CAUSE_PORT, 0x70, 0x71, "RTC", VP_CATEGORY_DEVICE },
	ONE(VP_CAUSE_PORT, 0x80, "I/O delay", VP_CATEGORY_DEVICE),
	{ VP_CAUSE_PORT, 0xa0, 0xa1, "PIC", VP_CATEGORY_DEVICE },
	{ VP_CAUSE_PORT, 0x170, 0x177, "IDE", VP_CATEGORY_DEVICE },
	{ VP_CAUSE_PORT, 0x1f0, 0x1f7, "IDE", VP_CATEGORY_DEVICE },
	{ VP_CAUSE_PORT, 0x2f8, 0x2ff, "serial port", VP_CATEGORY_DEVICE },
	ONE(VP_CAUSE_PORT, 0x376, "IDE", VP_CATEGORY_DEVICE),
	{ VP_CAUSE_PORT, 0x3c0, 0x3df, "VGA", VP_CATEGORY_DEVICE },
	ONE(VP_CAUSE_PORT, 0x3f6, "IDE", VP_CATEGORY_DEVICE),
	{ VP_CAUSE_PORT, 0x3f8, 0x3ff, "serial port", VP_CATEGORY_DEVICE },
	ONE(VP_CAUSE_PORT, 0x608, "ACPI timer", VP_CATEGORY_DEVICE),
	{ VP_CAUSE_PORT, 0xcf8, 0xcff, "PCI configuration", VP_CATEGORY_DEVICE },
	ONE(VP_CAUSE_PORT, 0xb008, "ACPI timer", VP_CATEGORY_DEVICE),

	{ VP_CAUSE_MMIO, 0xa0000, 0xbffff, "VGA", VP_CATEGORY_DEVICE },
	{ VP_CAUSE_MMIO, 0xfec00000, 0xfec00fff, "I/O APIC", VP_CATEGORY_DEVICE },
	{ VP_CAUSE_MMIO, 0xfed00000, 0xfed003ff, "HPET", VP_CATEGORY_DEVICE },

	ONE(VP_CAUSE_HYPERCALL, 5, "kick a CPU", VP_CATEGORY_IPI),
	ONE(VP_CAUSE_HYPERCALL, 9, "clock pairing", NULL),
	ONE(VP_CAUSE_HYPERCALL, 10, "send IPIs", VP_CATEGORY_IPI),
	ONE(VP_CAUSE_HYPERCALL, 11, "yield", NULL),

	ONE(VP_CAUSE_SYSREG, VP_SYSREG(3, 0, 12, 11, 5), "ICC_SGI1R_EL1", VP_CATEGORY_IPI),
	{ VP_CAUSE_SYSREG, VP_SYSREG(3, 3, 9, 12, 0), VP_SYSREG(3, 3, 9, 14, 7), "PMU", NULL },
	{ VP_CAUSE_SYSREG, VP_SYSREG(3, 3, 14, 0, 0), VP_SYSREG(3, 3, 14, 3, 7), "timer",
	  VP_CATEGORY_TIMER },
};

static const struct {
	const char *name;
	enum vp_reason_kind kind;
} reasons[] = {
	{ "hlt", VP_REASON_HALT },
	{ "idle-halt", VP_REASON_HALT },
	{ "mwait", VP_REASON_HALT },
	{ "mwait_instruction", VP_REASON_HALT },
	{ "wfx", VP_REASON_HALT },
	{ "interrupt", VP_REASON_INTERRUPT },
	{ "external_interrupt", VP_REASON_INTERRUPT },
	{ "irq", VP_REASON_INTERRUPT },
	{ "pause", VP_REASON_SPIN },
	{ "pause_instruction", VP_REASON_SPIN },
	{ VP_WFE, VP_REASON_SPIN },
	{ "preemption_timer", VP_REASON_TIMER },
	{ "cpuid", VP_REASON_CPUID },
	{ "ept_violation", VP_REASON_FAULT },
	{ "dabt_low", VP_REASON_FAULT },
	{ "iabt_low", VP_REASON_FAULT },
	{ "npf", VP_REASON_SVM_FAULT },
	{ "msr", VP_REASON_SVM_MSR },
	{ "io", VP_REASON_SVM_IO },
	{ "avic_unaccelerated_access", VP_REASON_SVM_APIC },
	{ "avic_incomplete_ipi", VP_REASON_SVM_IPI },
	{ "io_instruction", VP_REASON_VMX_IO },
	{ "ept_misconfig", VP_REASON_VMX_MMIO },
	{ "apic_access", VP_REASON_VMX_APIC_ACCESS },
	{ "apic_write", VP_REASON_VMX_APIC_WRITE },
};

enum vp_reason_kind vp_reason_kind_of(const char *reason)
{
	/* KVM prints AMD's reasons in lower case, and Intel's and arm64's in upper case. */
	for (size_t i = 0; i < VP_COUNT(reasons); i++)
		if (!g_ascii_strcasecmp(reason, reasons[i].name))
			return reasons[i].kind;
	return VP_REASON_OTHER;
}

struct vp_exit_cause vp_cause_of_exit(enum vp_reason_kind reason, uint64_t qualification,
				      const struct vp_recorded *recorded)
{
	const uint64_t port = PORT_OF(qualification), offset = qualification & APIC_OFFSET;
	/* A fault is for RAM unless a kvm_mmio follows, which only a recording of those can show.
	 */
	const struct vp_exit_cause fault = { .kind = recorded->mmio ? VP_CAUSE_RAM
								    : VP_CAUSE_NONE },
				   mmio = { .kind = VP_CAUSE_SOME_MMIO };
	switch (reason) {
	case VP_REASON_FAULT:
		return fault;
	case VP_REASON_SVM_FAULT:
		return qualification & FAULT_RESERVED_BIT ? mmio : fault;
	case VP_REASON_VMX_MMIO:
		return mmio;
	case VP_REASON_SVM_IO:
		return (struct vp_exit_cause){ VP_CAUSE_PORT, !(qualification & SVM_IO_IN), port };
	case VP_REASON_VMX_IO:
		return (struct vp_exit_cause){ VP_CAUSE_PORT, !(qualification & VMX_IO_IN), port };
	case VP_REASON_SVM_APIC:
		return (struct vp_exit_cause){ VP_CAUSE_APIC, qualification & SVM_AVIC_WRITE,
					       offset };
	case VP_REASON_SVM_IPI:
		return (struct vp_exit_cause){ VP_CAUSE_APIC, true, APIC_ICR };
	case VP_REASON_VMX_APIC_ACCESS:
		return (struct vp_exit_cause){ VP_CAUSE_APIC,
					       VMX_APIC_ACCESS_TYPE(qualification) ==
						       VMX_APIC_ACCESS_WRITE,
					       offset };
	case VP_REASON_VMX_APIC_WRITE:
		return (struct vp_exit_cause){ VP_CAUSE_APIC, true, offset };
	default:
		return (struct vp_exit_cause){ .kind = VP_CAUSE_NONE };
	}
}

void vp_cause_refine(struct vp_exit_cause *cause, const struct vp_event *event)
{
	static const enum vp_cause_kind kinds[VP_KVM_WAKEUP + 1] = {
		[VP_KVM_MSR] = VP_CAUSE_MSR,
		[VP_KVM_MMIO] = VP_CAUSE_MMIO,
		[VP_KVM_FAST_MMIO] = VP_CAUSE_MMIO,
		[VP_KVM_SYSREG] = VP_CAUSE_SYSREG,
		[VP_KVM_HYPERCALL] = VP_CAUSE_HYPERCALL,
	};
	enum vp_cause_kind kind = kinds[event->cause.tracepoint];
	bool is_open = cause->kind == VP_CAUSE_NONE || cause->kind == VP_CAUSE_RAM ||
		       cause->kind == VP_CAUSE_SOME_MMIO;
	if (kind != VP_CAUSE_NONE && is_open)
		*cause = (struct vp_exit_cause){ kind, event->cause.fields.is_write,
						 event->cause.fields.number };
}

/* The local APIC's registers appear as memory, as MSRs, or in exits of their own. */
static const struct known *look_up(struct vp_exit_cause cause)
{
	if (cause.kind == VP_CAUSE_MSR && (cause.number & ~0xffULL) == X2APIC_MSRS)
		cause = (struct vp_exit_cause){ .kind = VP_CAUSE_APIC,
						.number = cause.number << 4 & APIC_OFFSET };
	if (cause.kind == VP_CAUSE_MMIO && (cause.number & ~0xfffULL) == APIC_BASE)
		cause = (struct vp_exit_cause){ .kind = VP_CAUSE_APIC,
						.number = cause.number & APIC_OFFSET };
	for (size_t i = 0; i < VP_COUNT(known_causes); i++) {
		const struct known *known = &known_causes[i];
		if (known->kind == cause.kind && known->first <= cause.number &&
		    cause.number <= known->last)
			return known;
	}
	return NULL;
}

static void append_place(GString *text, struct vp_exit_cause cause)
{
	static const char *const places[] = { [VP_CAUSE_MSR] = "MSR",
					      [VP_CAUSE_PORT] = "port",
					      [VP_CAUSE_MMIO] = "MMIO",
					      [VP_CAUSE_APIC] = "register" };
	unsigned n = (unsigned)cause.number;
	g_string_append(text, cause.is_write ? "write " : "read ");
	if (cause.kind == VP_CAUSE_SYSREG)
		g_string_append_printf(text, "S%u_%u_C%u_C%u_%u", n >> 16, n >> 12 & 15,
				       n >> 8 & 15, n >> 4 & 15, n & 15);
	else
		g_string_append_printf(text, "%s 0x%" PRIx64, places[cause.kind], cause.number);
}

char *vp_cause_describe(struct vp_exit_cause cause)
{
	if (cause.kind == VP_CAUSE_NONE)
		return NULL;
	if (cause.kind == VP_CAUSE_RAM || cause.kind == VP_CAUSE_SOME_MMIO)
		return g_strdup(cause.kind == VP_CAUSE_RAM ? "RAM" : "MMIO");
	GString *text = g_string_new(NULL);
	if (cause.kind == VP_CAUSE_HYPERCALL)
		g_string_append_printf(text, "hypercall %" PRIu64, cause.number);
	else
		append_place(text, cause);
	const struct known *known = look_up(cause);
	if (known)
		g_string_append_printf(text, " (%s)", known->name);
	return g_string_free(text, FALSE);
}

char *vp_cause_describe_place(enum vp_cause_kind kind, uint64_t number)
{
	g_autofree char *read = vp_cause_describe((struct vp_exit_cause){ kind, false, number });
	return g_strdup(read + strlen("read "));
}

const char *vp_cause_category(enum vp_reason_kind reason, struct vp_exit_cause cause)
{
	const struct known *known = look_up(cause);
	if (known)
		return known->category;
	if (cause.kind == VP_CAUSE_PORT || cause.kind == VP_CAUSE_MMIO)
		return VP_CATEGORY_DEVICE;
	if (cause.kind == VP_CAUSE_RAM)
		return VP_CATEGORY_RAM;
	return reason == VP_REASON_SPIN	       ? VP_CATEGORY_SPIN
	       : reason == VP_REASON_TIMER     ? VP_CATEGORY_TIMER
	       : reason == VP_REASON_CPUID     ? VP_CATEGORY_CPUID
	       : reason == VP_REASON_INTERRUPT ? VP_CATEGORY_INTERRUPT
					       : NULL;
}
