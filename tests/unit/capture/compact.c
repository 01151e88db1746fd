/* A capture of a week, compacted as it grows, must name what a whole one names. */
#include "host/capture/compact.h"

#include "host/base/files.h"
#include "tests/unit/made_up_agent.h"

#include <fcntl.h>

#define HOUR (3600 * VP_SECOND)
#define STEP (HOUR / 4)
/* The guest's clock is slower than the host's by this part. */
#define DRIFT 10000

struct recording {
	char *directory, *path;
	struct agent agent;
	uint64_t now; /* on the guest's clock */
	uint64_t began;
};

static uint64_t host_time(const struct recording *r, uint64_t time)
{
	return r->began + time + time / DRIFT;
}

static void pass_time(struct recording *r, uint64_t ns)
{
	r->now += ns;
	uint64_t now = host_time(r, r->now);
	const uint64_t clocks[] = { now, now, now, now, now };
	vp_capture_put(r->agent.capture, 0, VP_CAPTURE_HOST_CLOCKS, clocks, sizeof(clocks));
	vp_capture_put_clock(r->agent.capture, 1, r->now, now, 0, VP_CLOCK_PTP);
	send_heartbeat(&r->agent, r->now, 0);
}

static void connect_agent(struct recording *r, const char *boot, const char *kallsyms)
{
	send_welcome(&r->agent, boot, 2, r->now);
	pass_time(r, 1);
	send_kernel(&r->agent, kallsyms, r->now);
	send_started(&r->agent, 0);
}

static struct recording begin(void)
{
	struct recording r = { .directory = g_dir_make_tmp(NULL, NULL), .began = vp_now() + HOUR };
	r.path = g_build_filename(r.directory, "capture", NULL);
	r.agent = (struct agent){
		.capture = vp_capture_new(open(r.path, O_RDWR | O_CREAT, 0600), r.path), .vm = 1
	};
	SEND(&r.agent, VP_CAPTURE_VM, encode_vm, 100, "web", 2);
	connect_agent(&r, "one", CORE MODULE_WITH("old"));
	return r;
}

static void end(struct recording *r)
{
	vp_capture_free(r->agent.capture);
	vp_remove_tree(r->directory);
	g_free(r->path);
	g_free(r->directory);
}

static struct vp_compaction compact(struct recording *r, uint64_t kept)
{
	struct vp_compaction done;
	assert_int_equal(vp_capture_compact(r->agent.capture, r->path, host_time(r, r->now - kept),
					    &done, &(struct vp_error){ "" }),
			 0);
	return done;
}

static struct host follow(struct vp_capture_reader *reader, struct host h)
{
	if (!h.model) {
		h.model = vp_model_new();
		h.decoder = vp_decoder_new(h.model,
					   &(struct vp_decoder_options){ VP_RAW_TIMEBASE, false });
	}
	assert_int_equal(vp_decoder_read(h.decoder, reader, &(struct vp_error){ "" }), 0);
	vp_decoder_catch_up(h.decoder, 0);
	return h;
}

static struct vp_capture_reader *open_reader(const struct recording *r)
{
	struct vp_capture_reader *reader = NULL;
	assert_int_equal(vp_capture_reader_open(r->path, &reader, &(struct vp_error){ "" }), 0);
	return reader;
}

static struct host read_anew(const struct recording *r)
{
	VP_AUTO(vp_capture_reader_freep) struct vp_capture_reader *reader = open_reader(r);
	return follow(reader, (struct host){ 0 });
}

/* The second CPU runs the first program all week, and so has no switch in the kept time. */
static void a_week_keeps_its_names_and_not_its_size(void **state)
{
	VP_AUTO(end) struct recording r = begin();
	VP_AUTO(vp_capture_reader_freep) struct vp_capture_reader *all_along = open_reader(&r);
	AUTO_HOST whole = { 0 };
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	uint32_t programs = 0;
	for (unsigned step = 0; r.now < 168 * HOUR; step++) {
		if (step % 100 == 0) {
			g_autofree char *name = g_strdup_printf("program%u", ++programs);
			send_symbols(&r.agent,
				     send_program(&r.agent, r.now + 1, programs, name, programs),
				     name, programs);
		}
		if (step == 0)
			send_switch(&r.agent, 1, r.now + 2, 1);
		if (step == 300)
			send_kernel(&r.agent, MODULE_WITH("new"), r.now);
		for (uint64_t i = 1; i < 10; i++) {
			pass_time(&r, STEP / 9);
			send_switch(&r.agent, 0, r.now,
				    (uint32_t)g_rand_int_range(random, 1, (int)programs + 1));
		}
		pass_time(&r, 1);
		whole = follow(all_along, whole);
		if (step > 4)
			compact(&r, HOUR);
	}
	assert_in_range(vp_capture_size(r.agent.capture), 1, 20000);
	AUTO_HOST compacted = read_anew(&r);
	for (uint64_t ago = HOUR; ago; ago -= VP_SECOND) {
		uint64_t time = host_time(&r, r.now - ago + VP_SECOND / 2);
		assert_non_null(strstr(function_at(compacted.model, time, CODE), "program"));
		assert_string_equal(function_at(compacted.model, time, CODE),
				    function_at(whole.model, time, CODE));
		assert_string_equal(resolve_on(compacted.model, 100, 1, time, CODE).function,
				    "program1");
		assert_string_equal(function_at(compacted.model, time, MODULE), "new");
		assert_string_equal(function_at(compacted.model, time, TEXT), "start");
	}
	assert_int_equal(vp_guest_task_problems(vp_model_find(compacted.model, 100))->len, 0);
}

static void only_the_last_answer_with_symbols_stays_of_a_perf_map(void **state)
{
	VP_AUTO(end) struct recording r = begin();
	uint32_t file = send_file(&r.agent, VP_FILE_JIT, "/tmp/perf-5.map", 0);
	SEND_EVENT(&r.agent, EXEC, r.now, .pid = 5, .name = "node");
	SEND_EVENT(&r.agent, MAP, r.now, .pid = 5, .file = file, .start = CODE, .len = 0x1000);
	send_switch(&r.agent, 0, r.now, 5);
	uint64_t asked_at = host_time(&r, r.now + STEP);
	for (unsigned i = 0; i < 1000; i++) {
		SEND(&r.agent, VP_MSG_SYMBOLS, encode_symbols, i < 999 ? "earlier" : "latest", CODE,
		     0);
		vp_capture_put_asked(r.agent.capture, r.agent.vm, asked_at - 999 + i);
		SEND(&r.agent, VP_MSG_FETCHED, vp_fetched_encode,
		     &(struct vp_fetched){ .file = file });
	}
	SEND(&r.agent, VP_MSG_FETCHED, vp_fetched_encode, &(struct vp_fetched){ .file = file });
	pass_time(&r, HOUR);
	pass_time(&r, HOUR);
	assert_in_range(compact(&r, HOUR).lasting_bytes, 1, 2000);
	AUTO_HOST compacted = read_anew(&r);
	assert_string_equal(function_at(compacted.model, asked_at - 1, CODE), "latest");
	assert_int_equal(resolve_on(compacted.model, 100, 0, asked_at, CODE).outcome,
			 VP_UNNAMED_OUTDATED);
}

static void a_connection_goes_once_the_next_is_older_than_the_horizon(void **state)
{
	VP_AUTO(end) struct recording r = begin();
	pass_time(&r, HOUR);
	pass_time(&r, HOUR);
	connect_agent(&r, "one", CORE MODULE_WITH("new"));
	pass_time(&r, HOUR);
	uint64_t first = compact(&r, 2 * HOUR).connected_at;
	AUTO_HOST both = read_anew(&r);
	assert_string_equal(function_at(both.model, host_time(&r, HOUR + STEP), MODULE), "old");
	assert_int_not_equal(compact(&r, STEP).connected_at, first);
	AUTO_HOST last = read_anew(&r);
	assert_string_equal(function_at(last.model, host_time(&r, r.now - STEP), MODULE), "new");
	assert_string_not_equal(function_at(last.model, host_time(&r, HOUR + STEP), MODULE), "old");
}

static void a_reader_that_misses_two_moves_says_so(void **state)
{
	VP_AUTO(end) struct recording r = begin();
	VP_AUTO(vp_capture_reader_freep) struct vp_capture_reader *reader = open_reader(&r);
	AUTO_HOST h = follow(reader, (struct host){ 0 });
	pass_time(&r, HOUR);
	compact(&r, STEP);
	compact(&r, STEP);
	assert_int_equal(vp_decoder_read(h.decoder, reader, &(struct vp_error){ "" }), -ESTALE);
}

RUN_TESTS(cmocka_unit_test(a_week_keeps_its_names_and_not_its_size),
	  cmocka_unit_test(only_the_last_answer_with_symbols_stays_of_a_perf_map),
	  cmocka_unit_test(a_connection_goes_once_the_next_is_older_than_the_horizon),
	  cmocka_unit_test(a_reader_that_misses_two_moves_says_so))
