/* Decodes the kvm_exit and kvm_entry tracepoints by the formats that a recording holds. */
#pragma once

#include "host/perfdata/header.h"

struct vp_kvm_trace;

enum vp_kvm_event {
	VP_KVM_OTHER,
	VP_KVM_EXIT,
	VP_KVM_ENTRY
};

/* NULL if the recording has no kvm_exit. */
struct vp_kvm_trace *vp_kvm_trace_new(const struct vp_header *h);
void vp_kvm_trace_free(struct vp_kvm_trace *trace);
enum vp_kvm_event vp_kvm_trace_kind(const struct vp_kvm_trace *trace, const struct vp_event *event);
/* The reason lives as long as `trace`, and equal reasons are one pointer. The address is 0 if
 * unknown. */
const char *vp_kvm_trace_exit(struct vp_kvm_trace *trace, struct vp_cursor raw, uint64_t *address);
