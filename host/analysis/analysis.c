#include "host/analysis/analysis.h"

#include "host/analysis/trace.h"

struct vp_analysis {
	struct vp_analysis_setup setup;
	struct vp_accountant *accountant;
	struct vp_trace *trace;	    /* NULL unless it is wanted and there are events for it */
	struct vp_hot_sampler *hot; /* NULL unless it is wanted */
	bool needs_second_pass;
};

/* Without a site, the mode goes by the guest's address. */
static struct vp_site site_of(const struct vp_event *exit, void *sites)
{
	uint64_t since;
	const struct vp_site *site =
		sites ? vp_sites_at(sites, exit->tid, exit->time, &since) : NULL;
	return site && site->reason && !strcmp(site->reason, exit->exit.reason)
		       ? *site
		       : (struct vp_site){ .in_kernel = exit->exit.ip >> 63 };
}

static struct vp_trace *new_trace(const struct vp_analysis_setup *setup)
{
	const struct vp_accounting *known =
		setup->first_pass ? setup->first_pass->accounting : NULL;
	const struct vp_recorded *recorded =
		known ? &known->recorded : vp_event_stream_recorded(setup->stream);
	if (!(setup->parts & VP_ANALYSE_TRACE) ||
	    !(recorded->switches || recorded->has_tracepoints))
		return NULL;
	return vp_trace_new(&(struct vp_trace_setup){
		.recorded = recorded,
		.gaps = known ? known->gaps : vp_event_stream_gaps(setup->stream),
		.site_of = site_of,
		.context = setup->sites,
		.selection = setup->selection,
		.threads = vp_event_stream_threads(setup->stream),
		.window = known ? known->window : (struct vp_span){ 0 },
		.timeline = setup->parts & VP_ANALYSE_TIMELINE ? setup->first_pass : NULL,
	});
}

struct vp_analysis *vp_analysis_new(const struct vp_analysis_setup *setup)
{
	const struct vp_analysis a = {
		.setup = *setup,
		.accountant = vp_accountant_new(setup->stream, setup->selection, setup->vms,
						setup->interval),
		.trace = new_trace(setup),
		.hot = setup->parts & VP_ANALYSE_HOT_CODE ? vp_hot_sampler_new() : NULL,
	};
	return g_memdup2(&a, sizeof(a));
}

void vp_analysis_free(struct vp_analysis *a)
{
	if (!a)
		return;
	vp_hot_sampler_free(a->hot);
	vp_trace_free(a->trace);
	vp_accountant_free(a->accountant);
	g_free(a);
}

static int take(const struct vp_event *event, void *context, struct vp_error *err)
{
	(void)err;
	struct vp_analysis *a = context;
	if (vp_accountant_feed(a->accountant, event) && a->hot)
		vp_hot_sampler_add(a->hot, event);
	if (a->trace && event->kind != VP_EVENT_LOST)
		vp_trace_feed(a->trace, event);
	return 0;
}

struct vp_event_consumer vp_analysis_consumer(struct vp_analysis *a)
{
	unsigned kinds =
		(VP_TRACE_EVENTS | VP_EVENTS(VP_EVENT_LOST)) & ~VP_EVENTS(VP_EVENT_GROUP_MEMBER);
	unsigned needs = (a->trace ? VP_TRACE_NEEDS : 0) | (a->hot ? VP_NEEDS_FRAMES : 0);
	return (struct vp_event_consumer){ kinds, needs, take, a };
}

static bool needs_second_pass(const struct vp_analysis *a, const struct vp_accounting *accounting)
{
	if (a->setup.first_pass || !(a->setup.parts & VP_ANALYSE_TRACE))
		return false;
	/* A header need not announce the switch records. */
	if (!a->trace)
		return accounting->recorded.switches;
	return a->setup.parts & VP_ANALYSE_TIMELINE ||
	       vp_trace_was_misled(a->trace, accounting->window);
}

int vp_analysis_finish(struct vp_analysis *a, struct vp_counters *counters, struct vp_times **out,
		       struct vp_error *err)
{
	struct vp_selection *selection = a->setup.selection;
	VP_AUTO(vp_times_freep)
	struct vp_times *times = vp_times_new(vp_accountant_finish(a->accountant),
					      a->setup.parts & VP_ANALYSE_TIMELINE ? VP_SLICES : 0);
	VP_TRY(vp_times_select(times, selection, err));
	a->needs_second_pass = needs_second_pass(a, times->accounting);
	if (a->trace && !a->needs_second_pass)
		vp_trace_finish(a->trace, times);
	vp_times_finish(times, counters, selection);
	if (a->hot && !a->needs_second_pass)
		vp_hot_sampler_finish(a->hot, times);
	*out = g_steal_pointer(&times);
	return 0;
}

bool vp_analysis_needs_second_pass(const struct vp_analysis *a)
{
	return a->needs_second_pass;
}
