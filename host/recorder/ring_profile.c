#include "host/recorder/ring_profile.h"

#include "host/base/files.h"
#include "host/capture/decoder.h"
#include "host/counters/journal.h"
#include "host/counters/series.h"
#include "host/perfdata/stream.h"
#include "host/profile/make/create.h"
#include "host/profile/tables.h"
#include "host/recorder/ring.h"
#include "host/session/watch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>

/* An interval that has only just ended counts as the present one. */
#define JUST_NOW VP_SECOND
/* A monitor that is stopped writes nothing, so the ring is checked at least this often. */
#define LONGEST_WAIT VP_SECOND
#define MAX_FILE_BYTES (1U << 30)

struct saving {
	const char *ring;
	uint64_t until; /* 0 for the end of the present interval */
	struct vp_span span;
	json_object *trigger;
	bool is_this_boot;
	GArray *captures, *segments; /* vp_capture_input, each with a name of its own */
	struct vp_counters *counters;

	struct vp_reader *header;
	int joined;
};

static void close_input(void *pointer)
{
	struct vp_capture_input *input = pointer;
	close(input->fd);
	g_free((char *)input->name);
}

static void clear_saving(struct saving *s)
{
	json_object_put(s->trigger);
	g_clear_pointer(&s->captures, g_array_unref);
	g_clear_pointer(&s->segments, g_array_unref);
	vp_counters_free(s->counters);
	vp_reader_free(s->header);
	vp_closep(&s->joined);
	vp_progress_done(NULL);
}

/* A file that has just been deleted gives nothing. */
static void read_counters(const char *path, vp_reading_fn *found, void *context)
{
	VP_AUTO_BUFFER bytes = { 0 };
	if (vp_read_file(path, MAX_FILE_BYTES, &bytes) == 0)
		vp_journal_read(vp_buffer_cursor(&bytes), found, context);
}

/* Only the fast readings end intervals. */
static void widen_span(const struct vp_reading *reading, void *pointer)
{
	struct vp_span *span = pointer;
	if (reading->pace == VP_PACE_FAST)
		*span = (struct vp_span){ span->from ? span->from : reading->time, reading->time };
}

static uint64_t last_reading(const char *ring)
{
	g_autoptr(GPtrArray) paths = vp_list_matching(ring, "*" VP_RING_COUNTERS);
	struct vp_span span = { 0 };
	if (paths->len)
		read_counters(paths->pdata[paths->len - 1], widen_span, &span);
	return span.until;
}

static uint64_t first_reading(const char *ring)
{
	g_autoptr(GPtrArray) paths = vp_list_matching(ring, "*" VP_RING_COUNTERS);
	struct vp_span span = { 0 };
	for (guint i = 0; i < paths->len && !span.from; i++)
		read_counters(paths->pdata[i], widen_span, &span);
	return span.from;
}

static void add_reading(const struct vp_reading *reading, void *counters)
{
	vp_counters_add(counters, reading);
}

/* Returns a descriptor that is readable once the monitor has worked, dropped a segment or ended, or
 * -1. The caller closes it. */
static int watch_ring(const char *ring)
{
	int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	g_autofree char *heartbeat = g_build_filename(ring, VP_RING_HEARTBEAT, NULL);
	inotify_add_watch(fd, heartbeat, IN_MODIFY | IN_CLOSE_WRITE);
	inotify_add_watch(fd, ring, IN_DELETE);
	return fd;
}

static void await_change(int changes, uint64_t deadline)
{
	uint64_t left = deadline > vp_now() ? vp_sub_sat(deadline, vp_now()) : LONGEST_WAIT;
	poll(&(struct pollfd){ .fd = changes, .events = POLLIN }, 1,
	     (int)(MIN(left, LONGEST_WAIT) / VP_MS) + 1);
	for (char events[4096]; read(changes, events, sizeof(events)) > 0;)
		continue;
}

static int choose_span(struct saving *s, uint64_t keep, struct vp_error *err)
{
	uint64_t wanted = s->until ? s->until : vp_now() - JUST_NOW, until = s->until;
	const uint64_t began = first_reading(s->ring);
	VP_AUTO(vp_closep) int changes = watch_ring(s->ring);
	for (; vp_ring_state_at(s->ring) == VP_RING_LIVE;
	     await_change(changes, until + VP_TIME_FOR_NAMES)) {
		until = until >= wanted ? until : last_reading(s->ring);
		/* A ring whose size holds only seconds would drop the samples before their names
		 * come. */
		bool is_dropping = first_reading(s->ring) >
				   MAX(began, vp_sub_sat(until, MIN(keep, 2 * VP_TIME_FOR_NAMES)));
		if (until >= wanted && (is_dropping || vp_now() >= until + VP_TIME_FOR_NAMES)) {
			s->span = (struct vp_span){ vp_sub_sat(until, keep), until };
			return 0;
		}
		if (vp_ring_is_stalled(s->ring)) {
			vp_warn("the monitor of %s is stopped or stuck, so the profile holds what "
				"it kept until then",
				s->ring);
			return 0;
		}
		if (vp_interrupted())
			return vp_error_set(err, EINTR,
					    "interrupted while waiting for the monitor");
		vp_progress(NULL, "waiting for the monitor's interval to end", 0, 0, NULL);
	}
	return 0;
}

static int read_tables(struct saving *s, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_table_load(s->ring, VP_RING_TABLE, &rows, err));
	json_object *row = json_object_array_get_idx(rows, 0);
	g_autofree char *boot_id = vp_host_boot_id();
	s->is_this_boot = !g_strcmp0(vp_json_text(row, "boot_id"), boot_id);
	struct vp_error none;
	vp_table_load(s->ring, VP_TRIGGER_TABLE, &s->trigger, &none);
	return choose_span(s, vp_json_number(row, "keep_ns"), err);
}

/* A live ring deletes its oldest files, so these are opened from the newest on. */
static int open_all(const char *ring, const char *pattern, GArray **out, struct vp_error *err)
{
	g_autoptr(GPtrArray) paths = vp_list_matching(ring, pattern);
	*out = g_array_new(FALSE, FALSE, sizeof(struct vp_capture_input));
	g_array_set_clear_func(*out, close_input);
	for (guint i = paths->len; i--;) {
		int fd = open(paths->pdata[i], O_RDONLY | O_CLOEXEC);
		if (fd < 0 && errno != ENOENT)
			return vp_error_errno(err, "cannot open %s", (char *)paths->pdata[i]);
		if (fd >= 0)
			g_array_prepend_vals(
				*out, &(struct vp_capture_input){ fd, g_strdup(paths->pdata[i]) },
				1);
	}
	return 0;
}

static int open_files(struct saving *s, struct vp_error *err)
{
	/* The captures come first, since they are cut to fit the oldest segment that is there. */
	VP_TRY(open_all(s->ring, "*" VP_RING_CAPTURE, &s->captures, err));
	VP_TRY(open_all(s->ring, "*" VP_RING_RECORDS, &s->segments, err));
	s->counters = vp_counters_new();
	g_autoptr(GPtrArray) paths = vp_list_matching(s->ring, "*" VP_RING_COUNTERS);
	VP_EACH(const char, path, paths)
		read_counters(path, add_reading, s->counters);
	return 0;
}

static bool is_wanted(struct saving *s, const struct vp_record *record)
{
	if (record->type != PERF_RECORD_SAMPLE && record->type != PERF_RECORD_LOST)
		return true;
	const struct vp_evsel *event = vp_header_owner(vp_reader_header(s->header), record)->event;
	return vp_span_has(s->span, vp_record_origin(event, record).time);
}

static int add_to_joined(const struct saving *s, const struct vp_buffer *bytes,
			 struct vp_error *err)
{
	int r = vp_write_all(s->joined, bytes->data, bytes->len);
	return r < 0 ? vp_error_set(err, -r,
				    "cannot write to %s: %s; set TMPDIR to a disk with room",
				    vp_scratch_directory(), g_strerror(-r))
		     : 0;
}

/* Each segment opens with the host's state, which is copied only from the first one. Returns 1 if
 * it is damaged, since what follows could then be given wrong names. */
static int join_segment(struct saving *s, const struct vp_capture_input *segment, bool is_first,
			struct vp_error *err)
{
	VP_AUTO(vp_stream_freep)
	struct vp_stream *stream =
		vp_stream_new(fcntl(segment->fd, F_DUPFD_CLOEXEC, 3), segment->name, 0, VP_FOREVER);
	VP_AUTO_BUFFER wanted = { 0 };
	for (bool is_copied = is_first;; wanted.len = 0) {
		struct vp_cursor batch;
		int r = vp_stream_next(stream, &batch, err);
		if (r == -EBADMSG) {
			vp_warn("%s is damaged, so the profile ends there", segment->name);
			return 1;
		}
		if (r < 0 || !batch.left)
			return r < 0 ? r : vp_stream_cut(stream) != NULL;
		for (struct vp_record record; vp_batch_next(&batch, &record);) {
			if (is_copied && is_wanted(s, &record))
				vp_buffer_put(&wanted, record.data, record.size);
			is_copied |= record.type == VP_RECORD_FINISHED_ROUND;
		}
		VP_TRY(add_to_joined(s, &wanted, err));
	}
}

static int join_segments(struct saving *s, struct vp_error *err)
{
	g_autofree char *path = g_build_filename(s->ring, VP_RING_HEADER, NULL);
	VP_AUTO_BUFFER header = { 0 };
	int r = vp_read_file(path, MAX_FILE_BYTES, &header);
	if (r < 0)
		return vp_error_set(err, -r, "cannot read %s: %s", path, g_strerror(-r));
	VP_TRY(vp_reader_open_memory(path, vp_buffer_cursor(&header), &s->header, err));
	VP_TRY(s->joined = vp_scratch_file(err));
	VP_TRY(add_to_joined(s, &header, err));
	for (guint i = 0; i < s->segments->len && r == 0; i++)
		r = join_segment(s, &g_array_index(s->segments, struct vp_capture_input, i), !i,
				 err);
	return r;
}

/* A capture that was still being written has no end, which is no damage here. */
static int load_captures(const struct saving *s, struct vp_model *model, struct vp_error *err)
{
	VP_AUTO(vp_decoder_freep)
	struct vp_decoder *decoder =
		vp_decoder_new(model, &(struct vp_decoder_options){ .timebase = VP_RAW_TIMEBASE });
	for (guint i = 0; i < s->captures->len; i++) {
		vp_progress(NULL, "reading what the guests have reported", i, s->captures->len,
			    "VMs");
		VP_AUTO(vp_capture_reader_freep)
		struct vp_capture_reader *reader = vp_capture_reader_new(
			&g_array_index(s->captures, struct vp_capture_input, i));
		VP_TRY(vp_decoder_read(decoder, reader, err));
		vp_decoder_end(decoder);
	}
	return 0;
}

int vp_ring_save_until(const char *ring, uint64_t until, const char *output, struct vp_model *model,
		       struct vp_stats *stats, struct vp_error *err)
{
	VP_AUTO(clear_saving)
	struct saving s = { .ring = ring, .until = until, .span = VP_ALWAYS, .joined = -1 };
	VP_TRY(read_tables(&s, err));
	VP_TRY(open_files(&s, err));
	if (!s.segments->len)
		return vp_error_set(err, ENODATA, "nothing has been recorded into %s", ring);
	VP_TRY(join_segments(&s, err));
	VP_TRY(load_captures(&s, model, err));

	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_open_fd(ring, vp_take_fd(&s.joined), &reader, err));
	g_autofree char *kallsyms = g_build_filename(ring, VP_RING_KALLSYMS, NULL);
	const struct vp_profile_options options = {
		.output = output,
		.layout = VP_LAYOUT_DIRECTORY,
		.kallsyms = !s.is_this_boot && access(kallsyms, R_OK) == 0 ? kallsyms : NULL,
		.counters = s.counters,
		.trigger = s.trigger,
	};
	return vp_profile_create(reader, model, &options, stats, err);
}
