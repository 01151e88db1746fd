/* Decides a guest sample's machine and task, and has perf told whatever it needs to name it. */
#pragma once

#include "host/inject/announce.h"
#include "host/inject/recall.h"

/* Also counts the sample. */
int vp_place_sample(struct vp_injector *inj, struct vp_event *event, const struct vp_record *sample,
		    struct vp_placement *placement, struct vp_error *err);
/* Gives the occasion its id, and introduces its machine if that is new. */
int vp_occasion_prepare(struct vp_occasion *o, struct vp_event *event, const struct vp_vcpu *vcpu,
			struct vp_error *err);
