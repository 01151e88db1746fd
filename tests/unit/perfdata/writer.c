#include "tests/unit/perfdata/made_up.h"

static void every_form_reads_back_whole(void **state)
{
	for (unsigned form = 0; form < 4; form++) {
		VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(2);
		VP_AUTO_BUFFER bytes = { 0 };
		const struct vp_build_id_entry given = {
			.pid = 5,
			.name = "/bin/a",
			.id = vp_buildid_of((const uint8_t *)"0123456789abcdef", 16)
		};
		vp_build_id_put(&given, vp_header_edit_feature(h, VP_FEATURE_BUILD_ID));
		vp_buffer_put(vp_header_edit_feature(h, VP_FEATURE_TRACING_DATA), "formats.", 8);
		write_samples(
			h, (struct vp_writer_options){ .stream = form & 1, .compress = form & 2 },
			20000, &bytes);
		assert_int_equal(bytes.len < 20000UL * SAMPLE_SIZE, form >= 2);

		VP_AUTO(vp_reader_freep) struct vp_reader *r = open_bytes(&bytes);
		const struct vp_header *read = vp_reader_header(r);
		assert_string_equal(((struct vp_evsel *)read->events->pdata[0])->name, "clock");
		assert_memory_equal(vp_header_feature(read, VP_FEATURE_TRACING_DATA).at, "formats.",
				    8);
		struct vp_cursor table = vp_header_feature(read, VP_FEATURE_BUILD_ID);
		struct vp_build_id_entry entry;
		struct vp_record stored;
		assert_true(vp_build_id_next(&table, &entry, &stored));
		assert_string_equal(entry.name, "/bin/a");
		assert_int_equal(entry.id.len, 16);
		assert_int_equal(read_samples(r), 20000);
	}
}

static void trace_data_keeps_its_payload_and_gets_an_index(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
	VP_AUTO_BUFFER bytes = { 0 };
	struct vp_error err;
	VP_AUTO(vp_writer_freep)
	struct vp_writer *w = vp_writer_new_memory(h, &(struct vp_writer_options){ 0 }, &bytes);
	const struct vp_record trace = RECORD(VP_RECORD_AUXTRACE, 8);
	vp_writer_put_tool_record(w, &trace);
	vp_writer_put_payload(w, "payload.", 8);
	assert_int_equal(vp_writer_finish(w, &err), 0);

	VP_AUTO(vp_reader_freep) struct vp_reader *r = open_bytes(&bytes);
	struct vp_cursor batch, index = vp_header_feature(vp_reader_header(r), VP_FEATURE_AUXTRACE);
	assert_int_equal(vp_cursor_le64(&index), 1);
	assert_memory_equal(bytes.data + vp_cursor_le64(&index), trace.data, trace.size);
	assert_int_equal(vp_reader_next(r, &batch, &err), 0);
	assert_int_equal(vp_reader_payload(r, &batch, &err), 0);
	assert_memory_equal(batch.at, "payload.", 8);
}

static void too_many_ids_for_a_stream_are_refused(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(9000);
	VP_AUTO_BUFFER bytes = { 0 };
	struct vp_error err;
	VP_AUTO(vp_writer_freep)
	struct vp_writer *w = vp_writer_new_memory(
		h, &(struct vp_writer_options){ .name = "out", .stream = true }, &bytes);
	assert_int_equal(vp_writer_finish(w, &err), -E2BIG);
	assert_non_null(strstr(err.message, "9000 ids"));
	assert_int_equal(bytes.len, 0);
}

static void a_stream_with_the_most_ids_keeps_its_names(void **state)
{
	unsigned most =
		(VP_RECORD_MAX - VP_RECORD_HEADER_SIZE - sizeof(struct perf_event_attr)) / 8;
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(most);
	VP_AUTO_BUFFER bytes = { 0 };
	write_samples(h, (struct vp_writer_options){ .stream = true }, 1, &bytes);
	VP_AUTO(vp_reader_freep) struct vp_reader *r = open_bytes(&bytes);
	const struct vp_evsel *event = vp_reader_header(r)->events->pdata[0];
	assert_int_equal(event->ids->len, most);
	assert_string_equal(event->name, "clock");
}

RUN_TESTS(cmocka_unit_test(every_form_reads_back_whole),
	  cmocka_unit_test(trace_data_keeps_its_payload_and_gets_an_index),
	  cmocka_unit_test(too_many_ids_for_a_stream_are_refused),
	  cmocka_unit_test(a_stream_with_the_most_ids_keeps_its_names))
