/* Writes the records that make stock perf agree with the resolver. Each is written once, just ahead
 * of the first sample that needs it. docs/architecture.md says what perf does with them. */
#pragma once

#include "host/inject/ids.h"
#include "host/perfdata/rounds.h"
#include "host/perfdata/writer.h"
#include "host/profile/output.h"
#include "host/resolve/stats.h"

/* A followed guest's samples get this pid and tid if their task is unknown, since the VMM's own
 * could belong to a guest process too. */
#define VP_UNKNOWN_TASK_ID VP_PID_LIMIT

/* This address stands for the frames that were cut from a stack. No architecture has user code
 * there. */
#define VP_CUT_ADDRESS 0x7000000000000000ULL

/* All of these are borrowed. */
struct vp_emitter_setup {
	struct vp_header *header;
	struct vp_writer *writer;
	const struct vp_output *output;
	const struct vp_rounds *rounds;
	struct vp_spare_ids *spare_ids; /* of a stream */
	const char *input;		/* the recording's name, for messages */
	bool is_live;			/* the model is still being fed */
};

/* A sample that perf is to name. */
struct vp_sample {
	struct vp_evsel *evsel;
	const struct vp_guest *guest;
	uint32_t vcpu_tid, vcpu_index;
	struct vp_origin origin; /* the emitter gives it the id, pid and tid that it must bear */
};

struct vp_emitter;

/* The caller owns the result; vp_emitter_free() accepts NULL. */
struct vp_emitter *vp_emitter_new(const struct vp_emitter_setup *setup);
void vp_emitter_free(struct vp_emitter *e);

/* Returns false if perf would not show an address as its location says. Such a sample has to lose
 * its boot, which puts it into the guest's machine without names. */
bool vp_emitter_can_show(struct vp_emitter *e, const struct vp_guest *guest,
			 const struct vp_location *location, uint64_t ip);
/* Puts a sample into its machine and thread, and writes the records of both. */
int vp_emit_task(struct vp_emitter *e, struct vp_sample *sample, const struct vp_location *location,
		 struct vp_error *err);
/* Writes the records for the code at a location, which is the sample's or one of its callers'. */
int vp_emit_code(struct vp_emitter *e, const struct vp_sample *sample,
		 const struct vp_location *location, struct vp_error *err);
/* Makes perf show VP_CUT_ADDRESS as "[cut]" in the process of a sample at that location. */
int vp_emit_cut(struct vp_emitter *e, const struct vp_sample *sample,
		const struct vp_location *location, struct vp_error *err);
/* Returns whether perf learns all of a kernel region at once, and not function by function. */
bool vp_emitter_maps_whole(const struct vp_emitter *e, const struct vp_region *region);
/* Returns why `perf annotate` cannot show the kernel function of a location, or 0. */
enum vp_text_gap vp_emitter_text_gap(const struct vp_emitter *e, const struct vp_location *location,
				     uint64_t ip);

/* Takes back the kernel code that has gone by now. Call it before a round ends. Returns true if the
 * emitter has forgotten some of what it wrote, so that nothing may count as handled any longer. */
bool vp_emitter_end_round(struct vp_emitter *e);
/* Lets go of the boots that the model has freed. Call it right after pruning the model. */
void vp_emitter_prune(struct vp_emitter *e);
