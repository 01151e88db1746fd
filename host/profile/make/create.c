#include "host/profile/make/create.h"

#include "host/analysis/exit_sites.h"
#include "host/inject/inject.h"
#include "host/profile/exits.h"
#include "host/profile/fit.h"
#include "host/profile/input.h"
#include "host/profile/make/renamer.h"
#include "host/profile/sites.h"
#include "host/profile/tables.h"
#include "host/profile/vms.h"
#include "host/symbols/loader.h"

/* Stale counters end before the samples begin, or are from another boot of the host. */
#define COUNTERS_SLACK (60 * VP_SECOND)

/* perf may have written another recording under the name since the counters were put beside it. */
static int copy_counters(const char *recording, struct vp_span times, const char *directory,
			 struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_counters_load_beside(recording, &rows, err));
	struct vp_span around = { times.from, vp_add_sat(times.until, COUNTERS_SLACK) };
	if (times.until && times.from != VP_FOREVER && !vp_counters_fit(rows, around)) {
		vp_warn("the counters beside %s are from another recording, and are left out",
			recording);
		return 0;
	}
	return rows ? vp_table_save(directory, VP_COUNTERS_TABLE, g_steal_pointer(&rows), err) : 0;
}

static int save_counters(const struct vp_profile_options *options, const char *directory,
			 struct vp_error *err)
{
	return vp_table_save(directory, VP_COUNTERS_TABLE,
			     vp_counters_rows(options->counters, options->counters_offset), err);
}

static bool has_sidecar(const struct vp_output *output, const char *name)
{
	g_autofree char *path = g_build_filename(output->staging, name, NULL);
	return access(path, F_OK) == 0;
}

/* Returns NULL if the output has no place for exits and sites, or has inherited them. */
static struct vp_exit_sites *attach_exit_sites(struct vp_injection *injection)
{
	const struct vp_output *output = injection->output;
	if (output->layout != VP_LAYOUT_DIRECTORY || has_sidecar(output, VP_EXITS_TABLE) ||
	    has_sidecar(output, VP_SITES_TABLE))
		return NULL;
	const struct vp_recorded *recorded = vp_event_stream_recorded(injection->stream);
	if (recorded->only_some_exits)
		vp_warn("-F or -c made perf record only some of the exits, so their counts and "
			"times are off. Give the rate to the CPU's event alone, as in -e "
			"cycles/freq=499/HG");
	injection->needs_every_sample = recorded->has_exit_events;
	injection->settled_by = vp_exit_sites_settled_by;
	return vp_exit_sites_new(injection->stream);
}

static void free_exit_sites(struct vp_exit_sites **sites)
{
	vp_exit_sites_free(*sites);
}

static int save_exit_sites(struct vp_exit_sites *sites, const char *directory, struct vp_error *err)
{
	VP_AUTO(vp_exits_freep) struct vp_exits *exits = vp_exit_sites_finish_exits(sites);
	if (exits)
		VP_TRY(vp_exits_save(exits, directory, err));
	return vp_sites_save(vp_exit_sites_sites(sites), directory, err);
}

/* Runs the recording through one stream, with the injector and the consumers that a profile needs.
 */
static int write_data(struct vp_reader *reader, struct vp_model *model,
		      const struct vp_profile_options *options, const struct vp_output *output,
		      struct vp_stats *stats, struct vp_span *times, struct vp_error *err)
{
	const struct vp_reader_info *input = vp_reader_info(reader);
	const struct vp_guest_check_setup guests = {
		.reader = reader,
		.model = model,
		.resolver = { { vp_load_symbols, options->debug_files }, options->no_cache },
		.copied = options->copied,
		.live = options->live,
		.stats = stats,
	};
	VP_AUTO(vp_guest_check_freep) struct vp_guest_check *check = NULL;
	VP_TRY(vp_guest_check_start(&guests, &check, err));
	bool is_pipeline = output->layout == VP_LAYOUT_STREAM && !input->rereadable;
	VP_AUTO(vp_event_stream_freep)
	struct vp_event_stream *stream = vp_event_stream_new(
		reader, &(struct vp_event_stream_setup){ .guests = vp_guest_check_source(check),
							 .is_live = is_pipeline });
	VP_AUTO(vp_renamer_freep)
	struct vp_renamer *renamer =
		options->debug_files ? vp_renamer_new(input, output, options->debug_files) : NULL;
	struct vp_injection injection = { .reader = reader,
					  .stream = stream,
					  .check = check,
					  .model = model,
					  .live = options->live,
					  .stats = stats,
					  .output = output,
					  .is_pipeline = is_pipeline,
					  .compress = options->compress,
					  .kallsyms = options->kallsyms,
					  .edit = renamer ? vp_renamer_patch : NULL,
					  .edit_context = renamer };
	VP_AUTO(free_exit_sites) struct vp_exit_sites *sites = attach_exit_sites(&injection);
	VP_TRY(vp_inject(&injection, times, err));
	if (renamer)
		VP_TRY(vp_renamer_finish(renamer, false, err));
	return sites ? save_exit_sites(sites, output->staging, err) : 0;
}

int vp_profile_create(struct vp_reader *reader, struct vp_model *model,
		      const struct vp_profile_options *options, struct vp_stats *stats,
		      struct vp_error *err)
{
	const struct vp_reader_info *input = vp_reader_info(reader);
	VP_TRY(vp_profile_check(reader, err));
	VP_AUTO(vp_output_freep) struct vp_output *output = NULL;
	VP_TRY(vp_output_open(options->output, options->layout, &output, err));
	VP_TRY(vp_output_inherit(output, input, err));
	struct vp_span times;
	VP_TRY(write_data(reader, model, options, output, stats, &times, err));
	if (output->layout == VP_LAYOUT_DIRECTORY) {
		if (!vp_stats_injected(stats))
			VP_TRY(vp_vms_save_guests(vp_model_guests(model), output->staging, err));
		if (options->counters)
			VP_TRY(save_counters(options, output->staging, err));
		else
			VP_TRY(copy_counters(input->name, times, output->staging, err));
		if (options->trigger)
			VP_TRY(vp_table_save(output->staging, VP_TRIGGER_TABLE,
					     json_object_get(options->trigger), err));
	}
	return vp_output_commit(output, err);
}
