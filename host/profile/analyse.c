#include "host/profile/analyse.h"

#include "host/profile/input.h"
#include "host/profile/output.h"
#include "host/profile/sites.h"
#include "host/profile/tables.h"
#include "host/profile/vms.h"

#define MAX_RULE 255

/* What lies beside a profile's data. */
struct sidecars {
	GPtrArray *vms;
	struct vp_sites *sites;	      /* may be NULL */
	struct vp_counters *counters; /* may be NULL */
};

/* "data" is a common name, so it takes a sidecar file beside it to show a profile. A home
 * directory has a .debug too. */
void vp_selection_find_profile(struct vp_selection *s)
{
	g_autofree char *name = g_path_get_basename(s->profile);
	g_autofree char *parent = g_path_get_dirname(s->profile);
	if (strcmp(name, "data") != 0 || !g_file_test(s->profile, G_FILE_TEST_IS_REGULAR))
		return;
	g_autoptr(GDir) dir = g_dir_open(parent, 0, NULL);
	for (const char *entry; dir && (entry = g_dir_read_name(dir));)
		if (vp_is_sidecar(entry) && strcmp(entry, ".debug") != 0) {
			g_free(s->profile);
			s->profile = g_steal_pointer(&parent);
			return;
		}
}

struct extent {
	struct vp_header *header;
	uint64_t first, last;
};

static int widen(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)err;
	struct extent *extent = context;
	if (record->type != PERF_RECORD_SAMPLE)
		return 0;
	uint64_t time =
		vp_record_origin(vp_header_owner(extent->header, record)->event, record).time;
	if (time && time != VP_FOREVER) {
		extent->first = MIN(extent->first, time);
		extent->last = MAX(extent->last, time);
	}
	return 0;
}

/* perf goes by the header and gives up without it. This reads the samples instead. */
static int find_extent(const struct vp_reader *reader, struct extent *extent, struct vp_error *err)
{
	struct vp_cursor c = vp_header_feature(vp_reader_header(reader), VP_FEATURE_SAMPLE_TIME);
	extent->first = vp_cursor_le64(&c);
	extent->last = vp_cursor_le64(&c);
	if (extent->first && extent->first < extent->last)
		return 0;
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	VP_TRY(vp_reader_reopen(reader, &again, err));
	*extent = (struct extent){ vp_reader_header(again), VP_FOREVER, 0 };
	VP_TRY(vp_reader_each(again, widen, extent, err));
	extent->first = MIN(extent->first, extent->last);
	return 0;
}

int vp_selection_open(struct vp_selection *s, struct vp_reader **out, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_profile_open(s->profile, &reader, err));
	const struct vp_evsel *first = vp_reader_header(reader)->events->pdata[0];
	if (s->spans && !first->at.time)
		return vp_error_set(
			err, ENODATA,
			"%s has no times for --time to go by; record with 'perf record -T'",
			s->profile);
	if (vp_selection_needs_extent(s)) {
		struct extent extent;
		VP_TRY(find_extent(reader, &extent, err));
		vp_selection_set_extent(s, extent.first, extent.last);
	}
	*out = g_steal_pointer(&reader);
	return 0;
}

static void clear_sidecars(struct sidecars *sidecars)
{
	g_ptr_array_unref(sidecars->vms);
	vp_sites_free(sidecars->sites);
	vp_counters_free(sidecars->counters);
}

/* Returns 1 if the times are good only as `setup.first_pass`. */
static int run_pass(struct vp_reader *reader, struct sidecars *sidecars,
		    struct vp_analysis_setup setup, struct vp_times **out, struct vp_error *err)
{
	VP_AUTO(vp_event_stream_freep)
	struct vp_event_stream *stream = vp_event_stream_new(reader, NULL);
	if (setup.parts & VP_ANALYSE_TRACE && !sidecars->sites &&
	    vp_event_stream_recorded(stream)->has_exit_events)
		VP_TRY(vp_sites_load(vp_reader_info(reader)->directory, &sidecars->sites, err));
	setup.stream = stream;
	setup.vms = sidecars->vms;
	setup.sites = sidecars->sites;
	VP_AUTO(vp_analysis_freep) struct vp_analysis *analysis = vp_analysis_new(&setup);
	const struct vp_event_consumer consumer = vp_analysis_consumer(analysis);
	vp_event_stream_subscribe(stream, &consumer);
	VP_TRY(vp_event_stream_read(stream, NULL, err));
	VP_TRY(vp_analysis_finish(analysis, sidecars->counters, out, err));
	return vp_analysis_needs_second_pass(analysis);
}

/* Opening a profile can have corrected its header, and a second reader has to agree. */
static int reopen(const struct vp_reader *profile, struct vp_reader **out, struct vp_error *err)
{
	VP_TRY(vp_reader_reopen(profile, out, err));
	const GPtrArray *corrected = vp_reader_header(profile)->events;
	VP_EACH(struct vp_evsel, evsel, vp_reader_header(*out)->events)
		if (evsel->index < corrected->len)
			evsel->attr =
				((const struct vp_evsel *)corrected->pdata[evsel->index])->attr;
	return 0;
}

static int run_again(const struct vp_reader *profile, struct sidecars *sidecars,
		     struct vp_analysis_setup setup, struct vp_times **out, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	VP_TRY(reopen(profile, &again, err));
	VP_TRY(run_pass(again, sidecars, setup, out, err));
	return 0;
}

/* Ten bad seconds would not stand out in the minutes that a flight recorder keeps. */
static int add_incident(const struct vp_reader *profile, struct sidecars *sidecars,
			const struct vp_selection *selection, unsigned parts,
			struct vp_times *times, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	int r = vp_table_load(vp_reader_info(profile)->directory, VP_TRIGGER_TABLE, &rows, err);
	if (r < 0 || !vp_json_length(rows))
		return r == -ENOENT ? 0 : r;
	json_object *row = json_object_array_get_idx(rows, 0);
	/* Each VM whose rule held has a row. */
	for (size_t i = vp_json_length(rows); i--;)
		if (vp_times_find(times, (uint32_t)vp_json_number(
						 json_object_array_get_idx(rows, i), "pid")))
			row = json_object_array_get_idx(rows, i);
	struct vp_span held = { vp_json_number(row, "from_ns"), vp_json_number(row, "until_ns") };
	vp_span_narrow(&held, times->extent);
	if (held.from >= held.until || !vp_json_text(row, "rule"))
		return 0;
	VP_AUTO(vp_selection_clear) struct vp_selection part = vp_selection_of_span(held);
	part.vms = g_strdupv(selection->vms);
	times->rule = vp_printable(vp_json_text(row, "rule"), MAX_RULE);
	return run_again(profile, sidecars,
			 (struct vp_analysis_setup){ .selection = &part,
						     .parts = parts & VP_ANALYSE_HOT_CODE },
			 &times->incident, err);
}

int vp_profile_analyse(struct vp_reader *profile, struct vp_selection *selection, unsigned parts,
		       struct vp_times **out, struct vp_error *err)
{
	const char *directory = vp_reader_info(profile)->directory;
	VP_AUTO(clear_sidecars) struct sidecars sidecars = { .vms = vp_vm_table_new() };
	VP_TRY(vp_vms_load(directory, sidecars.vms, err));
	int r = directory && parts & VP_ANALYSE_TRACE
			? vp_counters_load(directory, &sidecars.counters, err)
			: 0;
	VP_TRY(r == -ENOENT ? 0 : r);

	struct vp_analysis_setup setup = { .selection = selection, .parts = parts };
	VP_AUTO(vp_times_freep) struct vp_times *times = NULL;
	r = run_pass(profile, &sidecars, setup, &times, err);
	VP_TRY(r);
	if (r > 0) {
		VP_AUTO(vp_times_freep) struct vp_times *first_pass = g_steal_pointer(&times);
		setup.first_pass = first_pass;
		VP_TRY(run_again(profile, &sidecars, setup, &times, err));
	}
	if (sidecars.counters && !selection->spans)
		VP_TRY(add_incident(profile, &sidecars, selection, parts, times, err));
	*out = g_steal_pointer(&times);
	return 0;
}

int vp_times_read(struct vp_selection *selection, unsigned parts, struct vp_times **out,
		  struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_selection_open(selection, &reader, err));
	return vp_profile_analyse(reader, selection, parts, out, err);
}
