/* Decodes the tracepoints that show what a vCPU does, by the formats that a recording holds. */
#pragma once

#include "host/perfdata/header.h"

struct vp_kvm_trace;

enum vp_kvm_event {
	VP_KVM_OTHER,
	VP_KVM_EXIT,
	VP_KVM_ENTRY,
	VP_KVM_MSR,
	VP_KVM_MMIO,
	VP_KVM_FAST_MMIO, /* a write that only rings a doorbell */
	VP_KVM_SYSREG,
	VP_KVM_HYPERCALL,
	VP_KVM_USERSPACE_EXIT,
	VP_KVM_WFX,    /* on arm64; its number is 1 for a WFE */
	VP_KVM_SAMPLE, /* no tracepoint: a sample has interrupted the guest */
	VP_KVM_WAKEUP, /* the scheduler's, of any thread */
};

/* arm64's system register, as a number. */
#define VP_SYSREG(op0, op1, crn, crm, op2) \
	((op0) << 16 | (op1) << 12 | (crn) << 8 | (crm) << 4 | (op2))

struct vp_kvm_fields {
	/* The MSR, address, register or hypercall; the woken thread; or an exit's qualification. */
	uint64_t number;
	uint32_t cpu; /* on which a thread is woken */
	bool is_write;
};

/* Returns a decoder for the caller to free, or NULL if the recording has none of the tracepoints.
 */
struct vp_kvm_trace *vp_kvm_trace_new(const struct vp_header *h);
/* Frees the decoder. It accepts NULL. */
void vp_kvm_trace_free(struct vp_kvm_trace *trace);
VP_DEFINE_FREEP(vp_kvm_trace)
/* Returns which of the tracepoints an event is, if any. */
enum vp_kvm_event vp_kvm_trace_kind(const struct vp_kvm_trace *trace, const struct vp_evsel *event);
/* Returns the fields in the raw data of one of those events. Absent ones are 0. */
struct vp_kvm_fields vp_kvm_trace_fields(const struct vp_kvm_trace *trace,
					 const struct vp_evsel *event, struct vp_cursor raw);
/* Returns the reason of the exit with that raw data, and gives the guest's address, or 0 if that is
 * unknown. The reason is never freed, and equal reasons are one pointer. */
const char *vp_kvm_trace_exit(struct vp_kvm_trace *trace, struct vp_cursor raw, uint64_t *address);
/* Returns whether that event interrupts a guest with an NMI, as the PMU does on x86. */
bool vp_kvm_trace_samples_by_nmi(const struct vp_kvm_trace *trace, const struct vp_evsel *event);
/* Returns whether that exit is for an NMI while the recording samples guests with the PMU. On x86
 * each such sample takes one, so the recording itself causes nearly all of them. */
bool vp_kvm_trace_is_profiler_exit(const struct vp_kvm_trace *trace, struct vp_cursor raw);
