/* Writes the records of the input that have to change. */
#pragma once

#include "host/perfdata/reader.h"
#include "host/perfdata/writer.h"

/* In a guest sample, these fields describe the VMM. */
#define VP_OF_THE_VMM (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)

/* What a guest sample must bear for perf to find its machine and thread. */
struct vp_attribution {
	uint64_t id;
	uint64_t pid_and_tid;
	bool in_kernel;
};

/* The pointers are borrowed. Whoever owns it clears `record`. */
struct vp_rewriter {
	const struct vp_reader *reader;
	const struct vp_header *header;
	struct vp_writer *writer;
	struct vp_buffer record;
};

/* Writes an attribution into the fields of a sample. */
static inline void vp_sample_patch(uint8_t *sample, const struct vp_sample_offsets *at,
				   const struct vp_attribution *p)
{
	if (at->identifier)
		vp_store(sample + at->identifier, p->id, 8);
	if (at->id)
		vp_store(sample + at->id, p->id, 8);
	if (at->tid)
		vp_store(sample + at->tid, p->pid_and_tid, 8);
}

/* Returns a sample's `misc` with the cpumode of its attribution. */
static inline uint16_t vp_attributed_misc(const struct vp_record *sample,
					  const struct vp_attribution *p)
{
	return (uint16_t)(sample->misc - vp_record_cpumode(sample)) |
	       (p->in_kernel ? PERF_RECORD_MISC_GUEST_KERNEL : PERF_RECORD_MISC_GUEST_USER);
}

/* Writes a guest sample, which has at least the fixed fields of its event. */
int vp_rewrite_guest_sample(struct vp_rewriter *w, const struct vp_evsel *evsel,
			    const struct vp_record *sample, const struct vp_attribution *p,
			    struct vp_error *err);
/* Writes any other kernel record, when the output has fields that it lacks. */
int vp_rewrite_with_added_fields(struct vp_rewriter *w, const struct vp_evsel *evsel,
				 const struct vp_record *record, struct vp_error *err);
