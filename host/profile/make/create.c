#include "host/profile/make/create.h"

#include "host/counters/series.h"
#include "host/inject/inject.h"
#include "host/profile/fit.h"
#include "host/profile/input.h"
#include "host/profile/make/renamer.h"
#include "host/profile/tables.h"
#include "host/profile/vms.h"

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

static int save_given_table(const char *directory, const char *name, json_object *rows,
			    struct vp_error *err)
{
	return rows ? vp_table_save(directory, name, json_object_get(rows), err) : 0;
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

	VP_AUTO(vp_renamer_freep)
	struct vp_renamer *renamer =
		options->debug_files ? vp_renamer_new(input, output, options->debug_files) : NULL;
	const struct vp_inject_options injection = { .output = output,
						     .compress = options->compress,
						     .kallsyms = options->kallsyms,
						     .copied = options->copied,
						     .debug_files = options->debug_files,
						     .feed = options->feed,
						     .edit = renamer ? vp_renamer_patch : NULL,
						     .edit_context = renamer,
						     .no_cache = options->no_cache };
	struct vp_span times;
	VP_TRY(vp_inject(reader, model, &injection, stats, &times, err));
	if (renamer)
		VP_TRY(vp_renamer_finish(renamer, false, err));

	if (output->layout == VP_LAYOUT_DIRECTORY) {
		if (!vp_stats_injected(stats))
			VP_TRY(vp_vms_save_guests(vp_model_guests(model), output->staging, err));
		if (!options->counters)
			VP_TRY(copy_counters(input->name, times, output->staging, err));
		VP_TRY(save_given_table(output->staging, VP_COUNTERS_TABLE, options->counters,
					err));
		VP_TRY(save_given_table(output->staging, VP_TRIGGER_TABLE, options->trigger, err));
	}
	return vp_output_commit(output, err);
}
