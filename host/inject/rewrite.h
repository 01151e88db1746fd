/* Writes the records of the input that have to change. */
#pragma once

#include "host/inject/injector.h"

/* The sample has at least the fixed fields of its event. */
int vp_rewrite_guest_sample(struct vp_injector *inj, struct vp_event *event,
			    const struct vp_record *sample, struct vp_error *err);
/* For every other kernel record, when the output has PERF_SAMPLE_IDENTIFIER and the input does not.
 */
int vp_rewrite_with_identifier(struct vp_injector *inj, const struct vp_event *event,
			       const struct vp_record *record, struct vp_error *err);
