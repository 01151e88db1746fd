/* Made-up recordings for the tests of perfdata/. */
#pragma once

#include "host/perfdata/reader.h"
#include "host/perfdata/writer.h"
#include "tests/unit/unit.h"

#define USUAL_FIELDS (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CPU)
#define FIRST_ID 7

VP_DEFINE_FREEP(vp_header)

/* Returns a header with the one event "clock", whose ids start at FIRST_ID. */
static inline struct vp_header *made_up_header(unsigned id_count)
{
	const struct perf_event_attr attr = { .size = sizeof(attr),
					      .sample_period = 1,
					      .sample_type = USUAL_FIELDS,
					      .sample_id_all = 1 };
	VP_AUTO_BUFFER ids = { 0 };
	for (unsigned i = 0; i < id_count; i++)
		vp_buffer_le64(&ids, FIRST_ID + i);
	struct vp_evsel *event = vp_evsel_new(&attr, sizeof(attr), vp_buffer_cursor(&ids));
	event->name = g_strdup("clock");
	struct vp_header *h = vp_header_new();
	vp_header_add_event(h, event);
	vp_header_edit_feature(h, VP_FEATURE_EVENT_DESC);
	return h;
}

/* Fills in the header of a record, which is the first of `words`. */
static inline struct vp_record record_in(uint32_t type, uint64_t *words, size_t size)
{
	words[0] = vp_record_header(type, 0, size);
	return vp_record_at((const uint8_t *)words);
}

#define RECORD(type, ...) \
	record_in(type, (uint64_t[]){ 0, __VA_ARGS__ }, sizeof((uint64_t[]){ 0, __VA_ARGS__ }))
#define SAMPLE(time, cpu) RECORD(PERF_RECORD_SAMPLE, 1, time, FIRST_ID, cpu)
#define SAMPLE_SIZE 40

/* Writes samples with the times 1 to `count`. */
static inline void write_samples(struct vp_header *h, struct vp_writer_options options,
				 unsigned count, struct vp_buffer *out)
{
	struct vp_error err;
	VP_AUTO(vp_writer_freep) struct vp_writer *w = vp_writer_new_memory(h, &options, out);
	for (unsigned time = 1; time <= count; time++)
		vp_writer_put_records(w, SAMPLE(time, 0).data, SAMPLE_SIZE);
	assert_int_equal(vp_writer_finish(w, &err), 0);
}

static inline struct vp_reader *open_bytes(const struct vp_buffer *bytes)
{
	struct vp_reader *r = NULL;
	struct vp_error err;
	assert_int_equal(vp_reader_open_memory("in", vp_buffer_cursor(bytes), &r, &err), 0);
	return r;
}

static inline int expect_next_time(const struct vp_record *record, void *count,
				   struct vp_error *err)
{
	if (record->type == PERF_RECORD_SAMPLE)
		assert_int_equal(vp_load64(record->data + 16), ++*(unsigned *)count);
	return 0;
}

/* Returns the number of samples, whose times must count up from 1. */
static inline unsigned read_samples(struct vp_reader *r)
{
	unsigned count = 0;
	struct vp_error err;
	assert_int_equal(vp_reader_each(r, expect_next_time, &count, &err), 0);
	return count;
}
