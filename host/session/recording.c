#include "host/session/recording.h"

#include "host/base/files.h"
#include "host/perfdata/provenance.h"
#include "host/profile/tables.h"

#include <fcntl.h>
#include <stdlib.h>

struct vp_recording {
	struct vp_recording_info info;
	int capture_fd;
	struct vp_session *session;
	struct vp_handler *on_reading_due;  /* while perf runs */
	const struct vp_counters *counters; /* the session's, if they go into the profile */
	uint64_t counters_offset;
};

void vp_recording_free(struct vp_recording *r)
{
	if (!r)
		return;
	vp_session_free(r->session);
	vp_closep(&r->capture_fd);
	g_free(r->info.folder);
	g_free(r->info.raw);
	g_free(r->info.capture);
	g_free(r->info.trouble);
	g_free(r);
}

static int make_folder(struct vp_recording *r, const char *output, struct vp_error *err)
{
	g_autofree char *beside = vp_path_without_slash(output);
	g_autofree char *folder = g_strconcat(beside, ".raw-XXXXXX", NULL);
	if (!mkdtemp(folder))
		return vp_error_errno(err, "cannot create a directory beside %s", beside);
	r->info.folder = g_steal_pointer(&folder);
	r->info.raw = g_build_filename(r->info.folder, "perf.data", NULL);
	r->info.capture = g_build_filename(r->info.folder, "guests.capture", NULL);
	r->capture_fd = open(r->info.capture, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return r->capture_fd < 0 ? vp_error_errno(err, "cannot create %s", r->info.capture) : 0;
}

static void read_counters(struct vp_recording *r, bool is_boundary)
{
	const struct vp_poller *poller = vp_fleet_poller(vp_session_fleet(r->session));
	if (!vp_poller_has_vms(poller))
		return;
	vp_reading_free(vp_session_read_counters(r->session, is_boundary));
	vp_handler_set_time(r->on_reading_due, vp_poller_due(poller));
}

static int on_reading_due(void *recording, uint64_t now, struct vp_error *err)
{
	(void)now, (void)err;
	read_counters(recording, false);
	return 0;
}

/* perf can take seconds to start, and the readings have thinned out by then. */
static int on_first_records(void *recording, struct vp_event_stream *stream, struct vp_error *err)
{
	(void)stream, (void)err;
	struct vp_recording *r = recording;
	if (r->on_reading_due)
		read_counters(r, true);
	return 0;
}

static int run_perf(struct vp_recording *r, const struct vp_recording_setup *setup,
		    struct vp_error *err)
{
	/* The first slow reading brings the VMs' set-up, and must not come after a short recording.
	 */
	VP_AUTO(vp_handler_freep) struct vp_handler *on_due = vp_handler_new(on_reading_due, r);
	r->on_reading_due = on_due;
	read_counters(r, true);
	vp_poller_finish(vp_fleet_poller(vp_session_fleet(r->session)));
	if (vp_interrupted())
		return vp_error_set(err, EINTR, "interrupted before the recording began");
	g_auto(GStrv) argv =
		vp_perf_command_argv(setup->command, setup->perf, r->info.raw, setup->with_exits);
	g_autofree char *line = vp_shell_words((const char *const *)argv);
	vp_detail("running: %s", line);
	if (!setup->command->workload->len)
		vp_note("recording; Ctrl-C ends it");
	read_counters(r, false);
	VP_TRY(vp_session_start_perf(
		r->session,
		&(struct vp_perf_launch){ .argv = argv,
					  .file = r->info.raw,
					  .keeps_stdout_free = setup->keeps_stdout_free,
					  .also_fine = setup->also_fine },
		&(struct vp_session_consumer){ .begin = on_first_records, .context = r }, err));
	r->info.trouble = vp_perf_record_wait(vp_session_perf(r->session));
	read_counters(r, true);
	r->on_reading_due = NULL;
	return 0;
}

static int stop_at_sample(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)context, (void)err;
	return record->type == PERF_RECORD_SAMPLE ? -EEXIST : 0;
}

static bool has_samples(const char *path)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	struct vp_error ignored;
	return vp_reader_open(path, &reader, &ignored) == 0 &&
	       vp_reader_each(reader, stop_at_sample, NULL, &ignored) == -EEXIST;
}

/* A failure of the session only means that some symbols are missing. */
static int record(struct vp_recording *r, const struct vp_recording_setup *setup,
		  struct vp_error *err)
{
	struct vp_error why;
	r->session = vp_session_start(&(struct vp_session_setup){
		.fleet = { .options = setup->options,
			   .vms = setup->vms,
			   .capture = { r->capture_fd, r->info.capture } } });
	/* Reading the kernels' symbols later would take a CPU from the VMs while they are recorded.
	 * So the model starts on the usual clock, before perf's header has shown the real one. */
	if (vp_session_decode(r->session, &VP_RAW_TIMEBASE, NULL, 0, &why) < 0)
		vp_warn("%s", why.message);
	VP_TRY(run_perf(r, setup, err));
	if (vp_session_finish(r->session, &why) < 0)
		vp_warn("%s", why.message);
	if (!r->info.trouble || has_samples(r->info.raw))
		return 0;
	return vp_error_set(err, EIO,
			    "%s, and recorded nothing; 'virt-perf doctor' checks the host",
			    r->info.trouble);
}

int vp_recording_run(const struct vp_recording_setup *setup, struct vp_recording **out,
		     struct vp_error *err)
{
	struct vp_recording *r = g_new0(struct vp_recording, 1);
	r->capture_fd = -1;
	int result = make_folder(r, setup->beside, err);
	result = result < 0 ? result : record(r, setup, err);
	if (result < 0) {
		if (r->info.folder)
			vp_recording_remove(r);
		vp_recording_free(r);
		return result;
	}
	*out = r;
	return 0;
}

const struct vp_recording_info *vp_recording_info(const struct vp_recording *r)
{
	return &r->info;
}

/* The model that chose the files was kept whole, so the capture is not decoded again. */
int vp_recording_make_profile(struct vp_recording *r, const struct vp_profile_options *options,
			      struct vp_stats *stats, struct vp_model **model, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_open(r->info.raw, &reader, err));
	const struct vp_timebase timebase = vp_recording_timebase(reader);
	struct vp_poller *poller = vp_fleet_poller(vp_session_fleet(r->session));
	vp_poller_finish(poller);
	VP_TRY(vp_session_take_readings(r->session, err));
	if (timebase.known && vp_poller_has_vms(poller)) {
		r->counters = vp_session_counters(r->session);
		r->counters_offset = vp_timebase_offset(&timebase);
	}
	VP_TRY(vp_session_decode(r->session, &timebase, NULL, 0, err));
	VP_TRY(vp_session_decode_rest(r->session, err));
	struct vp_profile_options with_counters = *options;
	with_counters.counters = r->counters;
	with_counters.counters_offset = r->counters_offset;
	*model = vp_session_model(r->session);
	return vp_profile_create(reader, *model, &with_counters, stats, err);
}

void vp_recording_keep(const struct vp_recording *r)
{
	if (!r->counters)
		return;
	g_autoptr(json_object) rows = vp_counters_rows(r->counters, r->counters_offset);
	struct vp_error why;
	if (vp_counters_save_beside(r->info.raw, rows, &why) < 0)
		vp_warn("%s", why.message);
}

void vp_recording_remove(const struct vp_recording *r)
{
	vp_remove_tree(r->info.folder);
}
