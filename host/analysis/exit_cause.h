/* What a guest wanted when it made an exit: which MSR, port or device, or which kind of memory. */
#pragma once

#include "host/events/stream.h"

enum vp_cause_kind {
	VP_CAUSE_NONE,
	VP_CAUSE_MSR,
	VP_CAUSE_PORT,
	VP_CAUSE_MMIO,
	VP_CAUSE_SOME_MMIO, /* at an address that was not recorded */
	VP_CAUSE_APIC,	    /* a register, by its offset */
	VP_CAUSE_SYSREG,
	VP_CAUSE_HYPERCALL,
	VP_CAUSE_RAM,
};

struct vp_exit_cause {
	enum vp_cause_kind kind;
	bool is_write;
	uint64_t number;
};

/* The categories of exits that have a remedy in common. They are also words of the JSON. */
#define VP_CATEGORY_TIMER "timer"
#define VP_CATEGORY_IPI "ipi"
#define VP_CATEGORY_DEVICE "device"
#define VP_CATEGORY_RAM "ram"
#define VP_CATEGORY_SPIN "spin"
#define VP_CATEGORY_CPUID "cpuid"
#define VP_CATEGORY_INTERRUPT "interrupt"

/* arm64 gives one reason to WFI, which halts, and to WFE, with which a guest spins. */
#define VP_WFE "WFE"

/* What an exit's reason says by itself. Each vendor has its own names for these. */
enum vp_reason_kind {
	VP_REASON_OTHER,
	VP_REASON_HALT,	     /* the guest has nothing to do */
	VP_REASON_INTERRUPT, /* of the host */
	VP_REASON_SPIN,
	VP_REASON_TIMER,
	VP_REASON_CPUID,
	VP_REASON_FAULT,
	VP_REASON_SVM_FAULT,
	VP_REASON_SVM_MSR,
	VP_REASON_SVM_IO,
	VP_REASON_SVM_APIC,
	VP_REASON_SVM_IPI,
	VP_REASON_VMX_IO,
	VP_REASON_VMX_MMIO,
	VP_REASON_VMX_APIC_ACCESS,
	VP_REASON_VMX_APIC_WRITE,
};

/* Returns the kind of a reason. It compares many texts, so keep the result. */
enum vp_reason_kind vp_reason_kind_of(const char *reason);
/* Returns the cause as far as the exit itself shows it. */
struct vp_exit_cause vp_cause_of_exit(enum vp_reason_kind reason, uint64_t qualification,
				      const struct vp_recorded *recorded);
/* Learns from a VP_EVENT_CAUSE between the exit and the next entry. */
void vp_cause_refine(struct vp_exit_cause *cause, const struct vp_event *event);
/* Returns a text such as "write MSR 0x6e0 (TSC deadline)" for the caller to free, or NULL if the
 * cause is unknown. */
char *vp_cause_describe(struct vp_exit_cause cause);
/* Does the same for a port or an address of which it is unknown whether it was read or written. */
char *vp_cause_describe_place(enum vp_cause_kind kind, uint64_t number);
/* Returns the category of an exit, or NULL. */
const char *vp_cause_category(enum vp_reason_kind reason, struct vp_exit_cause cause);
