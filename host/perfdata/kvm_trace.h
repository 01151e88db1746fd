/* Decodes the kvm_exit and kvm_entry tracepoints by the formats that a recording holds. */
#pragma once

#include "host/perfdata/header.h"

struct vp_kvm_trace;

enum vp_kvm_event {
	VP_KVM_OTHER,
	VP_KVM_EXIT,
	VP_KVM_ENTRY
};

/* Returns a decoder for the caller to free, or NULL if the recording has no kvm_exit. */
struct vp_kvm_trace *vp_kvm_trace_new(const struct vp_header *h);
/* Frees the decoder. It accepts NULL. */
void vp_kvm_trace_free(struct vp_kvm_trace *trace);
/* Returns which of the two tracepoints an event is, if any. */
enum vp_kvm_event vp_kvm_trace_kind(const struct vp_kvm_trace *trace, const struct vp_event *event);
/* Returns the reason of the exit with that raw data, and gives the guest's address, or 0 if that is
 * unknown. The reason is never freed, and equal reasons are one pointer. */
const char *vp_kvm_trace_exit(struct vp_kvm_trace *trace, struct vp_cursor raw, uint64_t *address);
/* Returns whether that exit is for an NMI while the recording samples guests with the PMU. On x86
 * each such sample takes one, so the recording itself causes nearly all of them. */
bool vp_kvm_trace_is_profiler_exit(const struct vp_kvm_trace *trace, struct vp_cursor raw);
