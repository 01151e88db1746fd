#include "host/perfdata/provenance.h"

struct vp_timebase vp_recording_timebase(const struct vp_reader *reader)
{
	static const clockid_t readable[] = VP_HOST_CLOCKS;
	const struct vp_header *h = vp_reader_header(reader);
	const struct vp_evsel *first = h->events->pdata[0];
	struct vp_timebase t = { .clock = first->attr.clockid,
				 .written_at = vp_reader_info(reader)->mtime_ns };
	for (size_t i = 0; i < VP_COUNT(readable); i++)
		t.known |= first->attr.use_clockid && first->at.time && readable[i] == t.clock;
	struct vp_cursor c = vp_header_feature(h, VP_FEATURE_CLOCK_DATA);
	vp_cursor_le64(&c); /* version and clock */
	t.reference_real = vp_cursor_le64(&c);
	t.reference_clock = vp_cursor_le64(&c);
	return t;
}

const char *vp_recording_host(const struct vp_reader *reader)
{
	struct vp_cursor c = vp_header_feature(vp_reader_header(reader), VP_FEATURE_HOSTNAME);
	vp_cursor_le32(&c);
	return vp_cursor_string(&c);
}

uint64_t vp_recording_begun_by(const struct vp_reader *reader)
{
	struct vp_timebase t = vp_recording_timebase(reader);
	return t.written_at && t.reference_real ? MIN(t.written_at, t.reference_real + VP_SECOND)
						: t.written_at;
}

static int stop_at_guest_sample(const struct vp_record *record, void *reader, struct vp_error *err)
{
	(void)err;
	if (record->type != PERF_RECORD_SAMPLE || !vp_record_is_guest(record))
		return 0;
	return vp_header_owner(vp_reader_header(reader), record)->machine_pid ? -EEXIST : -ENODATA;
}

bool vp_recording_is_injected(const struct vp_reader *reader)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *second = NULL;
	struct vp_error ignored;
	return vp_reader_info(reader)->rereadable &&
	       vp_reader_reopen(reader, &second, &ignored) == 0 &&
	       vp_reader_each(second, stop_at_guest_sample, second, &ignored) == -EEXIST;
}
