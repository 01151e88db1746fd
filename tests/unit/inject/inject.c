#include "host/import/kernel_maps.h"
#include "host/inject/rewrite.h"
#include "host/profile/tables.h"
#include "tests/unit/inject/made_up_recording.h"
#include "tests/unit/inject/viewer.h"

#include <sys/mman.h>

#define AS(how) ((struct vp_profile_options){ .layout = VP_LAYOUT_##how })

/* "web" runs "server" from 100, a thread of it from 200, "client" from 300, and idles from 400. A
 * BPF program is there from 100 to 250. */
static struct host busy_host(uint64_t stack_period)
{
	struct host h = made_up_host(1, VP_RAW_TIMEBASE);
	send_welcome(&h.web, "one", 1, 1);
	send_clock(&h.web, 1, 0);
	send_kernel(&h.web, CORE MODULE_WITH("in_module"), 1);
	send_started(&h.web, stack_period);
	send_symbols(&h.web, send_program(&h.web, 5, 7, "server", 1), "serve", 1);
	send_symbols(&h.web, send_program(&h.web, 5, 9, "client", 2), "ask", 2);
	SEND_EVENT(&h.web, FORK, 6, .pid = 7, .tid = 8, .parent_tid = 7);
	SEND_EVENT(&h.web, COMM, 7, .pid = 7, .tid = 8, .name = "worker");
	SEND_EVENT(&h.web, KSYMBOL_ADD, 100, .start = BPF, .len = 16, .name = "bpf_prog_a");
	SEND_EVENT(&h.web, KSYMBOL_REMOVE, 250, .start = BPF);
	const uint32_t order[] = { 7, 8, 9, 0 };
	for (unsigned i = 0; i < VP_COUNT(order); i++)
		send_switch(&h.web, 0, 100ULL * (i + 1), order[i]);
	return h;
}

static void end_capture(const struct host *h)
{
	send_heartbeat(&h->web, 1000, VP_HEARTBEAT_LAST);
	vp_decoder_end(h->decoder);
}

static const char usual_names[] = "web/[guest] work\nhost ?\nweb/server serve\nweb/server serve\n"
				  "web/server ?\nweb/server in_module\nweb/worker bpf_prog_a\n"
				  "web/worker serve\nweb/worker ?\nweb/client ask\n"
				  "web/swapper start\nweb/swapper ?\nvm-300/[guest] ?\n";

/* The samples of a round come CPU by CPU, and so not in the order of time. */
static void add_usual_samples(struct recording *r, struct vp_cursor rest)
{
	static const struct {
		uint64_t time, ip;
		uint32_t pid;
	} samples[] = {
		{ 110, CODE, 100 },
		{ 111, CODE + 8, 100 },
		{ 112, CODE + 0x200, 100 },
		{ 50, TEXT + 0x100, 100 },
		{ 60, TEXT, 1 },
		{ 0 },
		{ 260, BPF, 100 },
		{ 113, MODULE, 100 },
		{ 0 },
		{ 210, BPF, 100 },
		{ 211, CODE, 100 },
		{ 310, CODE, 100 },
		{ 410, TEXT, 100 },
		{ 411, TEXT + 0x1008, 100 },
		{ 500, TEXT + 0x100, 300 },
	};
	for (size_t i = 0; i < VP_COUNT(samples); i++)
		if (samples[i].time)
			SAMPLE(r, samples[i].time, samples[i].ip, .pid = samples[i].pid,
			       .rest = rest);
		else
			end_round(r);
}

static void every_layout_and_form_of_sample_shows_the_same_names(void **state)
{
	/* The VMM's call chain, one of its registers and 16 bytes of its stack. */
	static const uint64_t of_vmm[] = { 1, 0x1234, PERF_SAMPLE_REGS_ABI_64, 5, 16, 6, 7, 16 };
	const uint64_t forms[] = { WITH_IDS, FIELDS, FIELDS | VP_OF_THE_VMM };
	for (size_t form = 0; form < VP_COUNT(forms); form++) {
		for (enum vp_layout layout = 0; layout <= VP_LAYOUT_STREAM; layout++) {
			AUTO_HOST h = busy_host(0);
			end_capture(&h);
			AUTO_RECORDING r = made_up_recording(forms[form]);
			add_record(&r, PERF_RECORD_THROTTLE, 0, 10, (uint64_t[3]){ 0 }, 24);
			add_usual_samples(&r,
					  vp_cursor_over(of_vmm, form == 2 ? sizeof(of_vmm) : 0));
			inject_recording(&r, h.model,
					 (struct vp_profile_options){ .layout = layout,
								      .compress = form == 1 },
					 NULL);
			/* A directory has the address past _etext in the machine without names. */
			g_autoptr(GString) expected = g_string_new(usual_names);
			if (layout == VP_LAYOUT_DIRECTORY)
				g_string_replace(expected, "swapper ?", "[guest] ?", 1);
			assert_shows("out", expected->str);
		}
	}
}

static void each_sample_is_counted_with_the_reason_for_its_name(void **state)
{
	AUTO_HOST h = busy_host(0);
	end_capture(&h);
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	add_usual_samples(&r, vp_cursor_over(NULL, 0));
	add_perf_event(&r, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES, WITH_IDS);
	SAMPLE(&r, 600, TEXT, .pid = 100, .event = 1);
	VP_AUTO(vp_stats_freep) struct vp_stats *stats = vp_stats_new();
	inject_recording(&r, h.model, AS(FILE), stats);
	const struct vp_guest_stats *web = vp_stats_of(stats, guest_of(&h, &h.web));
	uint64_t named;
	assert_int_equal(vp_stats_total(web, false, &named), 5);
	assert_int_equal(named, 4);
	assert_int_equal(vp_stats_count(web, false, VP_UNNAMED_NO_FUNCTION), 1);
	assert_int_equal(vp_stats_total(web, true, &named), 6);
	assert_int_equal(vp_stats_count(web, true, VP_UNNAMED_NO_REGION), 2);
	assert_int_equal(web->kernel_without_task, 1);
	assert_int_equal(web->other_events, 1);
}

static void the_fast_path_changes_no_byte_of_the_profile(void **state)
{
	static const uint64_t bases[] = { CODE, CODE, TEXT, MODULE, BPF };
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	for (unsigned i = 0; i < 20000; i++) {
		SAMPLE(&r, 50 + i / 50, bases[g_rand_int(random) % 5] + g_rand_int(random) % 0x180,
		       .pid = i % 7   ? 100
			      : i % 2 ? 200
				      : 1);
		if (i % 1000 == 0)
			end_round(&r);
	}
	for (enum vp_layout layout = 0; layout <= VP_LAYOUT_STREAM; layout++) {
		VP_AUTO_BUFFER cached = { 0 };
		VP_AUTO_BUFFER plain = { 0 };
		for (unsigned no_cache = 0; no_cache < 2; no_cache++) {
			AUTO_HOST h = busy_host(0);
			end_capture(&h);
			inject_recording(&r, h.model,
					 (struct vp_profile_options){ .layout = layout,
								      .no_cache = no_cache },
					 NULL);
			assert_int_equal(
				vp_read_file(layout == VP_LAYOUT_DIRECTORY ? "out/data" : "out",
					     SIZE_MAX, no_cache ? &plain : &cached),
				0);
		}
		assert_int_equal(cached.len, plain.len);
		assert_memory_equal(cached.data, plain.data, plain.len);
	}
}

static void a_profile_that_is_injected_again_keeps_its_names(void **state)
{
	AUTO_HOST h = busy_host(0);
	end_capture(&h);
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	SAMPLE(&r, 110, TEXT, .pid = 100);
	inject_recording(&r, h.model, AS(DIRECTORY), NULL);
	assert_int_equal(rename("out", "first"), 0);
	VP_AUTO(vp_reader_freep) struct vp_reader *first = NULL;
	VP_AUTO(vp_model_freep) struct vp_model *empty = vp_model_new();
	VP_AUTO(vp_stats_freep) struct vp_stats *stats = vp_stats_new();
	struct vp_error err;
	assert_int_equal(vp_reader_open("first", &first, &err), 0);
	assert_int_equal(inject(first, empty, AS(DIRECTORY), stats, &err), 0);
	assert_int_equal(vp_stats_injected(stats), 1);
	assert_shows("out", "web/server start\n");
}

static void a_sample_near_replaced_kernel_code_gets_neither_name(void **state)
{
	AUTO_HOST h = busy_host(0);
	SEND_EVENT(&h.web, KSYMBOL_ADD, 252, .start = BPF, .len = 16, .name = "bpf_prog_b");
	send_bytes(&h.web, VP_CAPTURE_CLOCK, (uint64_t[]){ 1000, 1000, 5, 0 }, 32);
	end_capture(&h);
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	for (uint64_t time = 240; time <= 260; time += 4)
		SAMPLE(&r, time, BPF, .pid = 100);
	inject_recording(&r, h.model, AS(FILE), NULL);
	assert_shows("out", "web/worker bpf_prog_a\nweb/worker bpf_prog_a\nweb/[guest] ?\n"
			    "web/[guest] ?\nweb/worker bpf_prog_b\nweb/worker bpf_prog_b\n");
}

static void a_guests_own_stacks_become_an_event_and_lend_nobody_callers(void **state)
{
	AUTO_HOST h = busy_host(1000);
	const struct vp_stack stacks[] = {
		{ .time = 20, .tid = 7, .depth = 1, .frames = { CODE } },
		{ .time = 120, .tid = 8, .depth = 3, .frames = { MODULE, TEXT + 0x100, CODE } },
	};
	for (size_t i = 0; i < VP_COUNT(stacks); i++)
		SEND(&h.web, VP_MSG_STACKS, vp_stack_encode, &stacks[i]);
	end_capture(&h);
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	SAMPLE(&r, 110, CODE, .pid = 100);
	SAMPLE(&r, 130, TEXT, .pid = 1);
	inject_recording(&r, h.model, AS(FILE), NULL);
	assert_shows("out", "web/server serve\nweb/worker in_module<work<serve\nhost ?\n");
	VP_AUTO(vp_reader_freep) struct vp_reader *out = NULL;
	assert_int_equal(vp_reader_open("out", &out, &(struct vp_error){ "" }), 0);
	VP_EACH(const struct vp_evsel, event, vp_reader_header(out)->events)
		assert_true(event->attr.sample_type & PERF_SAMPLE_CALLCHAIN);
}

static void put_format(const char *name, unsigned id, struct vp_buffer *out)
{
	g_autofree char *format = g_strdup_printf(
		"name: %s\nID: %u\nformat:\n"
		"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
		"\tfield:unsigned int exit_reason;\toffset:8;\tsize:4;\tsigned:0;\n"
		"\tfield:u64 guest_rip;\toffset:12;\tsize:8;\tsigned:0;\n\n"
		"print fmt: \"reason %%s rip %%lx\", "
		"__print_symbolic(REC->exit_reason, { 10, \"CPUID\" }), REC->guest_rip\n",
		name, id);
	vp_buffer_le64(out, strlen(format));
	vp_buffer_put(out, format, strlen(format));
}

/* The events 1 and 2 become kvm_exit and kvm_entry. */
static void trace_kvm(struct recording *r)
{
	struct vp_buffer *data = vp_header_edit_feature(r->header, VP_FEATURE_TRACING_DATA);
	vp_buffer_zeros(data, 10 + 1 + 1); /* magic, version and byte order */
	vp_buffer_u8(data, 8);
	vp_buffer_zeros(data, 4 + 2 * 9 + 4); /* page size, two headers and ftrace's formats */
	vp_buffer_le32(data, 1);
	vp_buffer_string(data, "kvm");
	vp_buffer_le32(data, 2);
	for (unsigned id = 1; id <= 2; id++) {
		put_format(id == 1 ? "kvm_exit" : "kvm_entry", id, data);
		add_perf_event(r, PERF_TYPE_TRACEPOINT, id, WITH_IDS | PERF_SAMPLE_RAW);
	}
}

static void add_crossing(struct recording *r, unsigned event, uint64_t time)
{
	const uint32_t raw[] = { 20, event, 0, 10, CODE, 0 };
	SAMPLE(r, time, 0, .pid = 100, .event = event, .is_tracepoint = true,
	       .rest = vp_cursor_over(raw, sizeof(raw)));
}

static const char *text_in(json_object *rows, size_t row, const char *key)
{
	return json_object_get_string(
		json_object_object_get(json_object_array_get_idx(rows, row), key));
}

static void exits_are_named_as_samples_are_and_a_gap_is_no_time(void **state)
{
	AUTO_HOST h = busy_host(0);
	end_capture(&h);
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	trace_kvm(&r);
	add_crossing(&r, 2, 117);
	add_crossing(&r, 1, 110);
	add_crossing(&r, 1, 310);
	add_record(&r, PERF_RECORD_LOST, 0, 350, (uint64_t[]){ FIRST_ID, 2 }, 16);
	add_crossing(&r, 2, 390);
	inject_recording(&r, h.model, AS(DIRECTORY), NULL);
	json_object *rows = NULL;
	assert_int_equal(vp_table_load("out", VP_EXITS_TABLE, &rows, &(struct vp_error){ "" }), 0);
	assert_int_equal(json_object_array_length(rows), 2);
	assert_string_equal(text_in(rows, 0, "reason"), "CPUID");
	assert_string_equal(text_in(rows, 0, "function"), "serve");
	assert_string_equal(text_in(rows, 0, "time_ns"), "7");
	assert_string_equal(text_in(rows, 1, "process"), "client");
	assert_string_equal(text_in(rows, 1, "time_ns"), "0");
	json_object_put(rows);
}

static void a_sample_that_is_cut_short_fails_and_leaves_no_profile(void **state)
{
	VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	vp_buffer_le64(&r.records, vp_record_header(PERF_RECORD_SAMPLE, 0, 8));
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = open_recording(&r, false);
	struct vp_error err;
	assert_int_equal(inject(reader, model, AS(DIRECTORY), NULL, &err), -EBADMSG);
	assert_non_null(strstr(err.message, "in is damaged"));
	assert_false(g_file_test("out", G_FILE_TEST_EXISTS));
}

static void a_stack_that_lost_frames_shows_where(void **state)
{
	AUTO_HOST h = busy_host(1000);
	const struct vp_stack stacks[] = {
		{ .time = 120, .tid = 7, .depth = 3, .frames = { CODE, VP_STACK_CUT, CODE + 1 } },
		/* No kernel frame can be a caller of user code, and nothing after it is trusted. */
		{ .time = 121, .tid = 7, .depth = 3, .frames = { CODE, TEXT, CODE } },
	};
	for (size_t i = 0; i < VP_COUNT(stacks); i++)
		SEND(&h.web, VP_MSG_STACKS, vp_stack_encode, &stacks[i]);
	end_capture(&h);
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	SAMPLE(&r, 110, TEXT, .pid = 1);
	SAMPLE(&r, 130, TEXT, .pid = 1);
	VP_AUTO(vp_stats_freep) struct vp_stats *stats = vp_stats_new();
	inject_recording(&r, h.model, AS(FILE), stats);
	assert_shows("out",
		     "host ?\nweb/server serve<[cut]<serve\nweb/server serve<[cut]\nhost ?\n");
	assert_int_equal(vp_stats_of(stats, guest_of(&h, &h.web))->cut_stacks, 1);
}

static bool file_has(const char *path, const void *bytes, size_t len)
{
	VP_AUTO_BUFFER content = { 0 };
	return vp_read_file(path, SIZE_MAX, &content) == 0 &&
	       memmem(content.data, content.len, bytes, len);
}

static void no_map_of_a_guest_has_a_name_that_leads_perf_to_another_file(void **state)
{
	static const char *const paths[][2] = { { "[vdso]", "[guest.vdso]" },
						{ "/tmp/perf-7.map", "/[guest]/tmp/perf-7.map" },
						{ "/bin/server", "]/bin/server" } };
	AUTO_HOST h = busy_host(0);
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	SAMPLE(&r, 505, CODE, .pid = 100);
	for (uint64_t i = 0; i < VP_COUNT(paths); i++) {
		uint32_t file = send_file(&h.web, VP_FILE_ELF, paths[i][0], 10 + i);
		SEND_EVENT(&h.web, MAP, 450, .pid = 7, .file = file, .start = (i + 1) << 32,
			   .len = 0x1000);
		send_symbols(&h.web, file, "other", 10 + i);
		SAMPLE(&r, 510 + i, (i + 1) << 32, .pid = 100);
	}
	send_switch(&h.web, 0, 500, 7);
	end_capture(&h);
	inject_recording(&r, h.model, AS(FILE), NULL);
	assert_shows("out",
		     "web/server serve\nweb/server other\nweb/server other\nweb/server other\n");
	for (size_t i = 0; i < VP_COUNT(paths); i++)
		assert_true(file_has("out", paths[i][1], strlen(paths[i][1]) + 1));
}

static int find_sample(const struct vp_record *record, void *copy, struct vp_error *err)
{
	if (record->type == PERF_RECORD_SAMPLE && !vp_record_is_guest(record))
		vp_buffer_put(copy, record->data, record->size);
	return 0;
}

static void a_dwarf_sample_of_the_largest_size_gives_up_a_word_for_its_id(void **state)
{
	VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
	AUTO_RECORDING r = made_up_recording(FIELDS | PERF_SAMPLE_STACK_USER);
	const size_t largest = VP_RECORD_MAX & ~7, stack_size = largest - 40 - 16;
	VP_AUTO_BUFFER stack = { 0 };
	vp_buffer_le64(&stack, stack_size);
	for (uint64_t word = 0; word < stack_size / 8; word++)
		vp_buffer_le64(&stack, word);
	vp_buffer_le64(&stack, stack_size);
	SAMPLE(&r, 10, TEXT, .pid = 1, .rest = vp_buffer_cursor(&stack));
	SAMPLE(&r, 20, TEXT, .pid = 100, .rest = vp_buffer_cursor(&stack));
	inject_recording(&r, model, AS(FILE), NULL);

	VP_AUTO(vp_reader_freep) struct vp_reader *out = NULL;
	VP_AUTO_BUFFER sample = { 0 };
	struct vp_error err;
	assert_int_equal(vp_reader_open("out", &out, &err), 0);
	assert_int_equal(vp_reader_each(out, find_sample, &sample, &err), 0);
	assert_int_equal(sample.len, largest);
	assert_int_equal(vp_load64(sample.data + 8), FIRST_ID);
	assert_int_equal(vp_load64(sample.data + 48), stack_size - 8);
	assert_memory_equal(sample.data + 56, stack.data + 8, stack_size - 8);
	assert_int_equal(vp_load64(sample.data + largest - 8), stack_size - 8);
}

/* Adds a map of the host's process 1, or with an address in the kernel the kernel's own. */
static void add_host_map(struct recording *r, uint64_t start, const char *name,
			 struct vp_buildid id)
{
	bool is_kernel = start >> 63;
	VP_AUTO_BUFFER body = { 0 };
	vp_buffer_le64(&body, is_kernel ? UINT32_MAX : 1 | 1ULL << 32);
	vp_buffer_le64(&body, start);
	vp_buffer_le64(&body, 0x1000);
	vp_buffer_le64(&body, is_kernel ? start : 0);
	vp_buffer_le32(&body, id.len);
	vp_buffer_put(&body, id.bytes, VP_BUILDID_MAX);
	vp_buffer_le32(&body, PROT_READ | PROT_EXEC);
	vp_buffer_le32(&body, MAP_PRIVATE);
	vp_buffer_string(&body, name);
	vp_buffer_align(&body, 8);
	add_record(r, PERF_RECORD_MMAP2,
		   PERF_RECORD_MISC_MMAP_BUILD_ID |
			   (is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER),
		   1, body.data, body.len);
}

/* The program is this test. From some size on, a thread saves what the start of a recording hit. */
static void a_directory_gets_the_symbols_of_the_host_that_were_hit(void **state)
{
	static const struct {
		uint64_t leaf, caller;
		unsigned padding;
	} cases[] = {
		{ CODE, 0, 0 }, { TEXT, CODE, 0 }, { TEXT, CODE + 0x1000, 0 }, { TEXT, CODE, 2100 }
	};
	g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
	VP_AUTO(vp_closep) int fd = open(program, O_RDONLY | O_CLOEXEC);
	const struct vp_buildid id = vp_buildid_from_elf(fd);
	const struct vp_buildid_hex hex = vp_buildid_hex(&id);
	g_autofree char *saved =
		g_strdup_printf("out/.debug/.build-id/%.2s/%s/debug", hex.text, hex.text + 2);
	assert_true(g_file_set_contents("kallsyms", CORE, -1, NULL));
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
		AUTO_RECORDING r = made_up_recording(WITH_IDS | PERF_SAMPLE_CALLCHAIN);
		add_host_map(&r, TEXT, "[kernel.kallsyms]_text", build_id(5));
		add_host_map(&r, CODE, program, id);
		static const uint64_t no_frames[1024];
		for (unsigned n = 0; n < cases[i].padding; n++)
			SAMPLE(&r, 10, TEXT, .pid = 1,
			       .rest = vp_cursor_over(no_frames, sizeof(no_frames)));
		const uint64_t chain[] = { 4, PERF_CONTEXT_KERNEL, TEXT, PERF_CONTEXT_USER,
					   cases[i].caller };
		SAMPLE(&r, 20, cases[i].leaf, .pid = 1,
		       .rest = vp_cursor_over(chain, sizeof(chain)));
		inject_recording(&r, model, (struct vp_profile_options){ .kallsyms = "kallsyms" },
				 NULL);
		assert_true(file_has("out/" VP_HOST_KALLSYMS, "ffffffff81000100 T work", 23));
		assert_int_equal(file_has(saved, __func__, sizeof(__func__)),
				 cases[i].leaf == CODE || cases[i].caller == CODE);
	}
}

RUN_TESTS(
	cmocka_unit_test_setup_teardown(every_layout_and_form_of_sample_shows_the_same_names,
					enter_folder, remove_folder),
	cmocka_unit_test_setup_teardown(each_sample_is_counted_with_the_reason_for_its_name,
					enter_folder, remove_folder),
	cmocka_unit_test_setup_teardown(the_fast_path_changes_no_byte_of_the_profile, enter_folder,
					remove_folder),
	cmocka_unit_test_setup_teardown(a_profile_that_is_injected_again_keeps_its_names,
					enter_folder, remove_folder),
	cmocka_unit_test_setup_teardown(a_sample_near_replaced_kernel_code_gets_neither_name,
					enter_folder, remove_folder),
	cmocka_unit_test_setup_teardown(a_guests_own_stacks_become_an_event_and_lend_nobody_callers,
					enter_folder, remove_folder),
	cmocka_unit_test_setup_teardown(exits_are_named_as_samples_are_and_a_gap_is_no_time,
					enter_folder, remove_folder),
	cmocka_unit_test_setup_teardown(a_sample_that_is_cut_short_fails_and_leaves_no_profile,
					enter_folder, remove_folder),
	cmocka_unit_test_setup_teardown(a_stack_that_lost_frames_shows_where, enter_folder,
					remove_folder),
	cmocka_unit_test_setup_teardown(
		no_map_of_a_guest_has_a_name_that_leads_perf_to_another_file, enter_folder,
		remove_folder),
	cmocka_unit_test_setup_teardown(
		a_dwarf_sample_of_the_largest_size_gives_up_a_word_for_its_id, enter_folder,
		remove_folder),
	cmocka_unit_test_setup_teardown(a_directory_gets_the_symbols_of_the_host_that_were_hit,
					enter_folder, remove_folder))
