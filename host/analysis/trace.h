/* The vCPUs' states and exits, as a recording's switches and tracepoints give them. This is the one
 * place where exits are counted, for the reports and for the injector's table.
 *
 * It takes one pass, although only the recording's end shows which threads are vCPUs and whose
 * they are. So it keeps sums for every thread, and vp_trace_finish() picks out the vCPUs. */
#pragma once

#include "host/analysis/sites.h"
#include "host/analysis/vm_times.h"

/* Returns the guest code that made an exit. Equal texts must be one pointer, which lasts as long as
 * the trace. */
typedef struct vp_site (*vp_site_fn)(const struct vp_event *exit, void *context);

/* All of it is borrowed. */
struct vp_trace_setup {
	const struct vp_recorded *recorded;
	const struct vp_gaps *gaps;
	vp_site_fn site_of;
	void *context;

	/* Without these two only the exits are counted, all of them. */
	const struct vp_selection *selection;
	struct vp_thread_table *threads;
	struct vp_span window; /* as an earlier pass found it, or empty */
	/* With the result of an earlier pass, each vCPU's states are also cut into its slices. */
	const struct vp_times *timeline;
};

/* What a trace's consumer asks of its stream. */
#define VP_TRACE_EVENTS (VP_EVENTS_SAMPLED | VP_EVENTS_SWITCHES)
#define VP_TRACE_NEEDS (VP_NEEDS_ORDER | VP_NEEDS_FIELDS)

struct vp_trace;

/* The caller owns the result; vp_trace_free() accepts NULL. */
struct vp_trace *vp_trace_new(const struct vp_trace_setup *setup);
void vp_trace_free(struct vp_trace *trace);
VP_DEFINE_FREEP(vp_trace)

/* Takes the next event of one of those kinds. */
void vp_trace_feed(struct vp_trace *trace, const struct vp_event *event);
/* Returns whether the whole recording contradicts what the trace went by: it has gaps, whose
 * records can come late, or its window or its CPUs are other ones. */
bool vp_trace_was_misled(const struct vp_trace *trace, struct vp_span window);

/* Call one of these two after the last event. The first returns the exits without their VMs' names,
 * and the caller owns them. The second gives the selected VMs their states and their exits. */
struct vp_exits *vp_trace_finish_exits(struct vp_trace *trace);
void vp_trace_finish(struct vp_trace *trace, struct vp_times *times);
