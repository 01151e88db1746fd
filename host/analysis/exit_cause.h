/* What a guest wanted when it made an exit: which MSR, port or device, or which kind of memory. */
#pragma once

#include "host/events/host_events.h"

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
#define VP_REASON_WFE "WFE"

/* Returns what the exit itself tells. */
struct vp_exit_cause vp_cause_of_exit(const struct vp_host_event *exit,
				      const struct vp_recorded *recorded);
/* Learns from a tracepoint between the exit and the next entry. */
void vp_cause_refine(struct vp_exit_cause *cause, const struct vp_host_event *event);
/* Returns a text such as "write MSR 0x6e0 (TSC deadline)" for the caller to free, or NULL if the
 * cause is unknown. */
char *vp_cause_describe(struct vp_exit_cause cause);
/* Returns the category of an exit, or NULL. */
const char *vp_cause_category(const char *reason, struct vp_exit_cause cause);
/* Returns whether the guest has nothing to do after an exit with that reason. */
bool vp_reason_is_halt(const char *reason);
/* Returns whether an exit with that reason is for an interrupt of the host. */
bool vp_reason_is_interrupt(const char *reason);
