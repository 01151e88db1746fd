/* Turns a stream's events into the times of its VMs, for a stored profile and for an interval of
 * `top` alike. It reads no file and no clock.
 *
 *   events ─┬─► accounting: the samples of each thread and VM ──┐
 *           ├─► trace: the vCPUs' states and exits ─────────────┤
 *           └─► hot code: some samples, named at the end ───────┼─► vp_times
 *   counters ───────────────────────────────────────────────────┘
 *
 * One pass is enough, unless the recording's end contradicts what the trace assumed on the way, or
 * a timeline is wanted, whose slices depend on the window. A second analysis is then given the
 * result of the first. */
#pragma once

#include "host/analysis/sites.h"
#include "host/analysis/vm_times.h"

/* What to find beside the samples of each thread and VM. */
enum vp_analysis_part {
	VP_ANALYSE_TRACE = 1,	 /* states and exits, if the recording has those events */
	VP_ANALYSE_TIMELINE = 2, /* the states in each of VP_SLICES slices */
	VP_ANALYSE_HOT_CODE = 4, /* each busy VM's hottest guest code */
	VP_ANALYSE_FOR_FINDINGS = VP_ANALYSE_TRACE | VP_ANALYSE_HOT_CODE,
};

/* All of it is borrowed. */
struct vp_analysis_setup {
	struct vp_event_stream *stream;
	struct vp_selection *selection; /* the analysis chooses its VMs */
	const GPtrArray *vms;		/* vp_vm_entry */
	unsigned parts;			/* vp_analysis_part */
	struct vp_sites *sites;		/* that name the exits, or NULL */
	const struct vp_times *first_pass;
	/* The window of an interval of a live stream. If it is empty, the samples give the window.
	 */
	struct vp_span interval;
};

struct vp_analysis;

/* The caller owns the result; vp_analysis_free() accepts NULL. */
struct vp_analysis *vp_analysis_new(const struct vp_analysis_setup *setup);
void vp_analysis_free(struct vp_analysis *a);
VP_DEFINE_FREEP(vp_analysis)

/* Returns the consumer that feeds the analysis. It never fails. */
struct vp_event_consumer vp_analysis_consumer(struct vp_analysis *a);
/* Call it once, after the last event. `counters` may be NULL, and the times keep a reference to
 * them. Fails if the selection has no time or names a VM that is not there. On success the caller
 * owns `*out`, which needs neither the analysis nor the stream. */
int vp_analysis_finish(struct vp_analysis *a, struct vp_counters *counters, struct vp_times **out,
		       struct vp_error *err);
/* Returns whether those times are good only as the `first_pass` of another analysis. */
bool vp_analysis_needs_second_pass(const struct vp_analysis *a);
