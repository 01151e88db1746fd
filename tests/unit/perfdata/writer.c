#include "host/perfdata/copy.h"
#include "host/perfdata/provenance.h"
#include "tests/unit/perfdata/made_up.h"

#include <fcntl.h>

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

/* Copies a stream with a trace that claims that size and has "payload.", and returns the result. */
static int copy_trace(uint64_t claimed, struct vp_buffer *out, struct vp_error *err)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
	const struct vp_writer_options as_stream = { .stream = true };
	VP_AUTO_BUFFER in = { 0 };
	write_samples(h, as_stream, 1, &in);
	vp_buffer_put(&in, RECORD(VP_RECORD_AUXTRACE, claimed).data, 16);
	vp_buffer_put(&in, "payload.", 8);

	VP_AUTO(vp_reader_freep) struct vp_reader *r = open_bytes(&in);
	VP_AUTO(vp_writer_freep) struct vp_writer *w = vp_writer_new_memory(h, &as_stream, out);
	struct vp_cursor batch;
	assert_int_equal(vp_reader_next(r, &batch, err), 0);
	const struct vp_record trace = vp_record_at(batch.at + SAMPLE_SIZE);
	VP_TRY(vp_copy_tool_record(r, &trace, w, err));
	return vp_writer_finish(w, err);
}

static void a_trace_that_is_cut_short_is_padded_unless_its_size_is_absurd(void **state)
{
	VP_AUTO_BUFFER out = { 0 };
	struct vp_error err;
	assert_int_equal(copy_trace(12, &out, &err), 0);
	assert_memory_equal(out.data + out.len - 12, "payload.\0\0\0\0", 12);
	out.len = 0;
	assert_int_equal(copy_trace(1ULL << 40, &out, &err), -EBADMSG);
	assert_non_null(strstr(err.message, "claims to go on for gigabytes"));
}

static void a_full_disk_is_reported_with_its_remedy(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
	VP_AUTO(vp_closep) int fd = open("/dev/full", O_WRONLY | O_CLOEXEC);
	VP_AUTO(vp_writer_freep)
	struct vp_writer *w =
		vp_writer_new(h, &(struct vp_writer_options){ .fd = fd, .name = "out" });
	struct vp_error err;
	assert_int_equal(vp_writer_finish(w, &err), -ENOSPC);
	assert_non_null(
		strstr(err.message, "cannot write out: No space left on device; make room"));
}

static void a_recording_says_where_it_is_from_and_whether_it_was_injected(void **state)
{
	for (uint64_t machine = 0; machine <= 100; machine += 100) {
		VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
		vp_buffer_put(vp_header_edit_feature(h, VP_FEATURE_HOSTNAME), "\010\0\0\0rack-12",
			      12);
		VP_AUTO_BUFFER bytes = { 0 };
		VP_AUTO(vp_writer_freep)
		struct vp_writer *w =
			vp_writer_new_memory(h, &(struct vp_writer_options){ 0 }, &bytes);
		const struct vp_record index =
			RECORD(VP_RECORD_ID_INDEX, 1, FIRST_ID, 0, 0, 101, machine, 0);
		const uint64_t sample[] = { vp_record_header(PERF_RECORD_SAMPLE,
							     PERF_RECORD_MISC_GUEST_USER,
							     SAMPLE_SIZE),
					    1, 1, FIRST_ID, 0 };
		vp_writer_put_tool_record(w, &index);
		vp_writer_put_records(w, (const uint8_t *)sample, sizeof(sample));
		assert_int_equal(vp_writer_finish(w, &(struct vp_error){ "" }), 0);

		VP_AUTO(vp_reader_freep) struct vp_reader *r = open_bytes(&bytes);
		assert_string_equal(vp_recording_host(r), "rack-12");
		assert_false(vp_recording_timebase(r).known);
		assert_int_equal(vp_recording_is_injected(r), machine != 0);
		assert_int_equal(vp_id_index_machine(&index), machine);
	}
}

RUN_TESTS(cmocka_unit_test(every_form_reads_back_whole),
	  cmocka_unit_test(trace_data_keeps_its_payload_and_gets_an_index),
	  cmocka_unit_test(too_many_ids_for_a_stream_are_refused),
	  cmocka_unit_test(a_stream_with_the_most_ids_keeps_its_names),
	  cmocka_unit_test(a_trace_that_is_cut_short_is_padded_unless_its_size_is_absurd),
	  cmocka_unit_test(a_full_disk_is_reported_with_its_remedy),
	  cmocka_unit_test(a_recording_says_where_it_is_from_and_whether_it_was_injected))
