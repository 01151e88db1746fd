/* The hottest guest code of each busy VM, as an input to findings.
 *
 * Naming every sample would cost more than all the rest of the analysis. So a fixed number of the
 * guests' samples is kept, each as likely as any other, and these are named at the end. A guest's
 * symbols are thereby loaded only if it ran for long enough to matter. */
#pragma once

#include "host/events/event.h"

/* One function in one process. Each text is printable, or NULL if it is unknown. */
struct vp_hot_code {
	char *function;
	char *file; /* a program's or a library's path, or a module */
	char *process;
	bool in_kernel;
	double share; /* of the VM's samples in the guest, from 0 to 1, weighed by their periods */
};

/* The shares of a VM rest on at least this many samples. */
#define VP_LEAST_HOT_SAMPLES 40

struct vp_hot_sampler;
struct vp_times;

/* The caller owns the result; vp_hot_sampler_free() accepts NULL. */
struct vp_hot_sampler *vp_hot_sampler_new(void);
void vp_hot_sampler_free(struct vp_hot_sampler *hot);

/* Takes a sample that counts as a guest's time. A replay needs VP_NEEDS_FRAMES for it. */
void vp_hot_sampler_add(struct vp_hot_sampler *hot, const struct vp_event *sample);
/* Names the samples that were kept, and fills in `hot_code` of each selected VM. Their stream must
 * still be there. */
void vp_hot_sampler_finish(struct vp_hot_sampler *hot, struct vp_times *times);
