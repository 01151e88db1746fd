/* Copies a host's recording, and adds the records that make stock perf name guest code as the event
 * stream names it. */
#pragma once

#include "host/events/guest_check.h"
#include "host/profile/output.h"

/* All of it is borrowed. */
struct vp_injection {
	struct vp_reader *reader;
	struct vp_event_stream *stream; /* of that reader, with its consumers subscribed */
	struct vp_guest_check *check;	/* the source of the stream's guests */
	struct vp_model *model;
	const struct vp_live_guests *live; /* NULL unless the model is still being fed */
	struct vp_stats *stats;		   /* each guest sample is counted here */

	const struct vp_output *output;
	bool is_pipeline; /* input and output are pipes, so the run may have no end */
	bool compress;
	const char *kallsyms; /* the host's, if the user gave them */

	/* Most samples never reach the stream. Its consumers can ask for all of them. Or they give
	 * a function, and then get the host's samples on vCPU threads, except for the times that
	 * this function has returned for an earlier one. */
	bool needs_every_sample;
	struct vp_span (*settled_by)(const struct vp_event_vcpu *vcpu, uint64_t time);

	/* This function, if any, may change the maps and tasks that an earlier injection wrote. */
	vp_record_fn edit;
	void *edit_context;
};

/* Reads the recording to its end, and writes the output's data and symbols. The stream has then
 * delivered all of its events. `*times` runs from the first sample to the last record. */
int vp_inject(const struct vp_injection *injection, struct vp_span *times, struct vp_error *err);
