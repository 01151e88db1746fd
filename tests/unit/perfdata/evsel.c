#include "host/perfdata/evsel_names.h"
#include "host/perfdata/tracing_data.h"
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

static struct vp_evsel *add_evsel(struct vp_header *h, struct perf_event_attr attr,
				  const char *name)
{
	struct vp_evsel *evsel = vp_evsel_new(&attr, sizeof(attr), vp_cursor_over(NULL, 0));
	evsel->name = g_strdup(name);
	vp_header_add_event(h, evsel);
	return evsel;
}

static void an_unnamed_evsel_is_called_as_perf_calls_it(void **state)
{
	static const struct {
		struct perf_event_attr attr;
		const char *name;
	} cases[] = {
		{ { .exclude_guest = 1 }, "cycles" },
		{ { .exclude_guest = 0 }, "cycles:HG" },
		{ { .config = PERF_COUNT_HW_INSTRUCTIONS, .exclude_host = 1 }, "instructions:G" },
		{ { .exclude_kernel = 1, .exclude_hv = 1, .precise_ip = 2 }, "cycles:upp" },
		{ { .type = PERF_TYPE_SOFTWARE, .exclude_guest = 1 }, "cpu-clock" },
		{ { .type = PERF_TYPE_RAW, .config = 0x3c, .exclude_guest = 1 }, "raw 0x3c" },
		{ { .type = 11, .config = 1, .exclude_guest = 1 }, "type 11, config 0x1" },
	};
	VP_AUTO(vp_header_freep) struct vp_header *h = vp_header_new();
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		g_autofree char *name = vp_evsel_name(add_evsel(h, cases[i].attr, NULL));
		assert_string_equal(name, cases[i].name);
	}
}

static void the_kind_of_core_is_taken_out_of_a_name(void **state)
{
	static const char *const cases[][2] = { { "cpu_core/cycles/HG", "cycles:HG" },
						{ "cpu_atom/cycles:P/", "cycles:P" },
						{ "cpu_atom/event=60/u", "cpu/event=60/u" },
						{ "intel_pt//u", "intel_pt//u" } };
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		g_autofree char *name = vp_evsel_name_without_core(cases[i][0]);
		assert_string_equal(name, cases[i][1]);
	}
}

static void a_hybrid_cpus_evsels_are_paired_by_what_they_count(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = vp_header_new();
	const uint64_t core = 4ULL << 32, atom = 8ULL << 32;
	const struct vp_evsel *const all[] = {
		add_evsel(h, (struct perf_event_attr){ .config = core }, NULL),
		add_evsel(h, (struct perf_event_attr){ .config = core }, NULL),
		add_evsel(h, (struct perf_event_attr){ .type = 4, .config = 1 },
			  "cpu_core/misses/"),
		add_evsel(h, (struct perf_event_attr){ .config = atom }, NULL),
		add_evsel(h, (struct perf_event_attr){ .config = atom }, NULL),
		add_evsel(h, (struct perf_event_attr){ .type = 8, .config = 2 },
			  "cpu_atom/misses/"),
		add_evsel(h, (struct perf_event_attr){ .config = atom, .exclude_user = 1 }, NULL),
	};
	for (size_t i = 0; i < 6; i++) {
		assert_ptr_equal(vp_evsel_on_first_core(h, all[i]), all[i % 3]);
		assert_true(vp_evsel_is_hybrid(h, all[i]));
		assert_int_equal(vp_evsel_counts_cycles(all[i]), i % 3 != 2);
	}
	assert_false(vp_evsel_is_hybrid(h, all[6]));
}

static void put_sized(const char *text, struct vp_buffer *out)
{
	vp_buffer_le64(out, strlen(text));
	vp_buffer_put(out, text, strlen(text));
}

/* It starts tracing data, up to the formats of ftrace's own events. */
static void put_tracing_headers(struct vp_buffer *out)
{
	vp_buffer_put(out, "\027\010Dtracing0.6\0\0\010\0\020\0", 20);
	vp_buffer_string(out, "header_page");
	put_sized("page", out);
	vp_buffer_string(out, "header_event");
	put_sized("event", out);
}

static char *keep_only_7(uint64_t id, const char *format, void *context)
{
	return id == 7 ? g_ascii_strup(format, -1) : NULL;
}

static void tracing_data_keeps_nothing_but_the_chosen_formats(void **state)
{
	VP_AUTO_BUFFER whole = { 0 };
	put_tracing_headers(&whole);
	vp_buffer_le32(&whole, 1);
	put_sized("name: print\nID: 7\n", &whole);
	vp_buffer_le32(&whole, 1);
	vp_buffer_string(&whole, "kvm");
	vp_buffer_le32(&whole, 2);
	put_sized("name: other\nID: 6\n", &whole);
	put_sized("name: exit\nID: 7\n", &whole);
	vp_buffer_zeros(&whole, 8);
	put_sized("1 a-task-of-the-host\n", &whole);

	VP_AUTO_BUFFER expected = { 0 };
	put_tracing_headers(&expected);
	vp_buffer_le32(&expected, 0);
	vp_buffer_le32(&expected, 1);
	vp_buffer_string(&expected, "kvm");
	vp_buffer_le32(&expected, 1);
	put_sized("NAME: EXIT\nID: 7\n", &expected);
	vp_buffer_zeros(&expected, 16);

	VP_AUTO_BUFFER kept = { 0 };
	vp_tracing_data_filter(vp_cursor_over(whole.data, 30), keep_only_7, NULL, &kept);
	assert_int_equal(kept.len, 0);
	vp_tracing_data_filter(vp_buffer_cursor(&whole), keep_only_7, NULL, &kept);
	assert_int_equal(kept.len, expected.len);
	assert_memory_equal(kept.data, expected.data, expected.len);
}

RUN_TESTS(cmocka_unit_test(the_variable_parts_of_a_sample_are_found),
	  cmocka_unit_test(a_trailer_reads_back),
	  cmocka_unit_test(an_unnamed_evsel_is_called_as_perf_calls_it),
	  cmocka_unit_test(the_kind_of_core_is_taken_out_of_a_name),
	  cmocka_unit_test(a_hybrid_cpus_evsels_are_paired_by_what_they_count),
	  cmocka_unit_test(tracing_data_keeps_nothing_but_the_chosen_formats))
