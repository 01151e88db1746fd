#include "host/report/stacks.h"

#include "host/analysis/stack_builder.h"
#include "host/events/script.h"
#include "host/events/stream.h"
#include "host/profile/analyse.h"
#include "host/profile/input.h"
#include "host/profile/sites.h"

void vp_profile_stacks_clear(struct vp_profile_stacks *stacks)
{
	vp_stack_times_free(stacks->slices);
	vp_stack_tree_free(stacks->tree);
	vp_times_free(stacks->times);
	vp_reader_free(stacks->reader);
}

/* perf pairs its clock with the time of day only if it was given one with -k. Otherwise the
 * recording is taken to have ended when its file was last written, as perf's own header says. */
static struct vp_span real_time_of(const struct vp_reader *reader, const struct vp_times *times)
{
	struct vp_cursor c = vp_header_feature(vp_reader_header(reader), VP_FEATURE_CLOCK_DATA);
	vp_cursor_le64(&c); /* version and clock */
	uint64_t real = vp_cursor_le64(&c), recorded = vp_cursor_le64(&c);
	if (c.overrun || !real) {
		uint64_t written = vp_reader_info(reader)->mtime_ns;
		real = written ? written : vp_clock_ns(CLOCK_REALTIME);
		recorded = times->accounting->window.until;
	}
	uint64_t from = vp_sub_sat(vp_add_sat(real, times->extent.from), recorded);
	/* One sample, or a recording without times, has no window. */
	uint64_t lasted = times->window_ns ? times->window_ns : MAX(times->accounting->all.ns, 1);
	return (struct vp_span){ from, vp_add_sat(from, lasted) };
}

#define NEEDS_PERF 1

/* Returns NEEDS_PERF, with the consumer in any state, if only perf can make out the stacks. */
static int replay(const struct vp_reader *profile, const struct vp_event_consumer *consumer,
		  struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_reopen(profile, &reader, err));
	VP_AUTO(vp_event_stream_freep)
	struct vp_event_stream *stream = vp_event_stream_new(reader, NULL);
	const struct vp_recorded *recorded = vp_event_stream_recorded(stream);
	vp_event_stream_subscribe(stream, consumer);
	if (!recorded->needs_perf_for_stacks)
		VP_TRY(vp_event_stream_read(stream, "naming stacks", err));
	return recorded->needs_perf_for_stacks ? NEEDS_PERF : 0;
}

static int build(const struct vp_reader *reader, struct vp_stack_builder_setup setup,
		 bool with_slices, bool through_perf, struct vp_profile_stacks *out,
		 struct vp_error *err)
{
	VP_AUTO(vp_stack_times_freep)
	struct vp_stack_times *slices = setup.slices = with_slices ? vp_stack_times_new() : NULL;
	VP_AUTO(vp_stack_builder_freep)
	struct vp_stack_builder *builder = vp_stack_builder_new(vp_reader_header(reader), &setup);
	const struct vp_event_consumer consumer = vp_stack_builder_consumer(builder);
	int r = through_perf ? vp_script_read(reader, setup.selection->profile, &consumer, err)
			     : replay(reader, &consumer, err);
	if (r != 0)
		return r;
	out->tree = vp_stack_builder_finish(builder);
	out->slices = g_steal_pointer(&slices);
	return 0;
}

int vp_profile_stacks_open(struct vp_selection *selection, unsigned parts,
			   struct vp_profile_stacks *out, struct vp_error *err)
{
	VP_TRY(vp_selection_open(selection, &out->reader, err));
	VP_TRY(vp_profile_analyse(out->reader, selection, parts, &out->times, err));
	if (out->times->accounting->not_injected)
		return vp_error_set(err, EINVAL,
				    "%s has guest samples that perf would drop; run 'virt-perf "
				    "inject' on it first",
				    selection->profile);
	return 0;
}

int vp_profile_stacks_read(struct vp_selection *selection, struct vp_stacks_options options,
			   struct vp_profile_stacks *out, struct vp_error *err)
{
	const struct vp_reader *reader = out->reader;
	VP_AUTO(vp_sites_freep) struct vp_sites *sites = NULL;
	if (options.joined)
		VP_TRY(vp_sites_load(vp_reader_info(reader)->directory, &sites, err));
	out->is_joined = sites;

	VP_AUTO(vp_reader_freep) struct vp_reader *data = NULL;
	VP_TRY(vp_profile_reopen_data(reader, &data, err));
	out->real_time = real_time_of(data, out->times);
	/* The event that samples the CPU comes first, provided that it has a selected sample. */
	bool has_cpu_samples =
		out->times->accounting->all.period && !selection->vms && !options.guests_only;
	const struct vp_stack_builder_setup setup = {
		out->times, selection,		 sites,
		NULL,	    options.guests_only, options.only_first_event && has_cpu_samples
	};
	int r = build(data, setup, options.with_slices, false, out, err);
	return r == NEEDS_PERF ? build(data, setup, options.with_slices, true, out, err) : r;
}
