#include "tests/unit/perfdata/made_up.h"

static void the_variable_parts_of_a_sample_are_found(void **state)
{
	const struct perf_event_attr attr = {
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN |
			       PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_USER |
			       PERF_SAMPLE_STACK_USER,
		.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED,
		.sample_regs_user = 3
	};
	struct vp_evsel *event = vp_evsel_new(&attr, sizeof(attr), vp_cursor_over(NULL, 0));
	struct vp_record sample = RECORD(PERF_RECORD_SAMPLE, 0, /* read */ 2, 0, 50, 7, 60, 8,
					 /* chain */ 1, 0, /* raw */ 4, /* branches */ 0,
					 /* registers */ 2, 0, 0, /* stack */ 8, 0, 8);
	const struct vp_sample_parts expected = { 16, 64, 80, 88, 96, 120, 144 };
	struct vp_sample_parts parts;
	assert_true(vp_sample_split(event, &sample, &parts));
	assert_memory_equal(&parts, &expected, sizeof(parts));
	uint64_t id, value;
	assert_true(vp_sample_count_at(event, &sample, 1, &id, &value) && id == 8 && value == 60);
	assert_false(vp_sample_count_at(event, &sample, 2, &id, &value));
	sample.size -= 8;
	assert_false(vp_sample_split(event, &sample, &parts));
	vp_evsel_free(event);
}

static void a_trailer_reads_back(void **state)
{
	const struct perf_event_attr attr = { .sample_type = USUAL_FIELDS | PERF_SAMPLE_STREAM_ID |
							     PERF_SAMPLE_IDENTIFIER,
					      .sample_id_all = 1 };
	struct vp_evsel *event = vp_evsel_new(&attr, sizeof(attr), vp_cursor_over(NULL, 0));
	VP_AUTO_BUFFER bytes = { 0 };
	vp_buffer_le64(&bytes, vp_record_header(PERF_RECORD_SWITCH, 0, 8U + event->trailer_size));
	vp_trailer_put(attr.sample_type, &(struct vp_origin){ 1, 2, 3, 4, 5 }, &bytes);
	const struct vp_record record = vp_record_at(bytes.data);
	struct vp_origin o = vp_record_origin(event, &record);
	assert_true(o.time == 1 && o.id == 2 && o.pid == 3 && o.tid == 4 && o.cpu == 5);
	vp_evsel_free(event);
}

RUN_TESTS(cmocka_unit_test(the_variable_parts_of_a_sample_are_found),
	  cmocka_unit_test(a_trailer_reads_back))
