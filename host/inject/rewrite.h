/* Writes the records of the input that have to change. */
#pragma once

#include "host/inject/recall.h"

/* In a guest sample, these fields describe the VMM. */
#define VP_OF_THE_VMM (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)

static inline void vp_sample_patch(uint8_t *sample, const struct vp_sample_offsets *at,
				   const struct vp_placement *p)
{
	if (at->identifier)
		vp_store(sample + at->identifier, p->id, 8);
	if (at->id)
		vp_store(sample + at->id, p->id, 8);
	if (at->tid)
		vp_store(sample + at->tid, p->pid | (uint64_t)p->tid << 32, 8);
}

static inline uint16_t vp_placed_misc(const struct vp_record *sample, const struct vp_placement *p)
{
	return (uint16_t)(sample->misc - vp_record_cpumode(sample)) |
	       (p->in_kernel ? PERF_RECORD_MISC_GUEST_KERNEL : PERF_RECORD_MISC_GUEST_USER);
}

/* The sample has at least the fixed fields of its event. */
int vp_rewrite_guest_sample(struct vp_injector *inj, struct vp_event *event,
			    const struct vp_record *sample, struct vp_error *err);
/* For every other kernel record, when the output has PERF_SAMPLE_IDENTIFIER and the input does not.
 */
int vp_rewrite_with_identifier(struct vp_injector *inj, const struct vp_event *event,
			       const struct vp_record *record, struct vp_error *err);
