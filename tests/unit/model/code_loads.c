#include "common/jitdump.h"
#include "tests/unit/made_up_agent.h"

#define PID 5

static void send_load(const struct agent *a, uint64_t time, uint64_t start, const char *name)
{
	SEND(a, VP_MSG_CODE_LOADS, vp_code_load_encode,
	     &(struct vp_code_load){ time, start, 0x40, name });
}

/* A process whose JIT has a page at CODE, and whose perf map names the first 0x100 bytes of it. */
static struct host jit_host(uint64_t clock_error)
{
	struct host h = made_up_host(
		1, (struct vp_timebase){ .known = true, .clock = CLOCK_MONOTONIC_RAW });
	send_boot(&h.web, "boot", 1, 0, CORE);
	const uint64_t pair[] = { 2, 2, clock_error, VP_CLOCK_PTP };
	send_bytes(&h.web, VP_CAPTURE_CLOCK, pair, sizeof(pair));
	uint32_t file = send_file(&h.web, VP_FILE_JIT, "/jit-5.dump", 0);
	SEND_EVENT(&h.web, EXEC, 10, .pid = PID, .name = "node");
	SEND_EVENT(&h.web, MAP, 10, .pid = PID, .file = file, .start = CODE, .len = 0x1000);
	send_switch(&h.web, 0, 10, PID);
	send_heartbeat(&h.web, 9000, 0);
	SEND(&h.web, VP_MSG_SYMBOLS, encode_symbols, "mapped", CODE, 0);
	return h;
}

static void finish(const struct host *h)
{
	SEND(&h->web, VP_MSG_FETCHED, vp_fetched_encode, &(struct vp_fetched){ .file = 1 });
	vp_decoder_end(h->decoder);
}

static void an_address_has_the_name_of_its_latest_load_or_else_the_perf_maps(void **state)
{
	AUTO_HOST h = jit_host(0);
	send_load(&h.web, 1000, CODE, "first");
	send_load(&h.web, 2000, CODE + 0x20, "second");
	send_load(&h.web, 3000, CODE + 0x200, "gone");
	send_load(&h.web, 4000, CODE + 0x200, "");
	finish(&h);
	assert_string_equal(function_at(h.model, 999, CODE + 0x30), "mapped");
	assert_string_equal(function_at(h.model, 1999, CODE + 0x30), "first");
	assert_string_equal(function_at(h.model, 2000, CODE + 0x30), "second");
	assert_string_equal(function_at(h.model, 2000, CODE + 0x60), "mapped");
	assert_string_equal(function_at(h.model, 3999, CODE + 0x200), "gone");
	assert_string_equal(function_at(h.model, 4000, CODE + 0x200), "");
}

static void within_the_clocks_error_of_a_reuse_neither_name_is_given(void **state)
{
	AUTO_HOST h = jit_host(100);
	send_load(&h.web, 1000, CODE, "first");
	send_load(&h.web, 2000, CODE, "second");
	send_load(&h.web, 3000, CODE, "second");
	send_load(&h.web, 4000, CODE + 0x200, "elsewhere");
	finish(&h);
	assert_string_equal(function_at(h.model, 1899, CODE), "first");
	assert_int_equal(resolve_on(h.model, 100, 0, 1950, CODE).outcome, VP_UNNAMED_AMBIGUOUS);
	assert_int_equal(resolve_on(h.model, 100, 0, 2050, CODE).outcome, VP_UNNAMED_AMBIGUOUS);
	assert_string_equal(function_at(h.model, 3000, CODE), "second");
	assert_string_equal(function_at(h.model, 4000, CODE), "second");
}

static void a_list_that_is_cut_short_drops_the_guest(void **state)
{
	AUTO_HOST h = jit_host(0);
	send_bytes(&h.web, VP_MSG_CODE_LOADS, "\1\1\1name", 7);
	finish(&h);
	assert_true(has_problem(guest_of(&h, &h.web), "malformed FETCHED"));
}

RUN_TESTS(cmocka_unit_test(an_address_has_the_name_of_its_latest_load_or_else_the_perf_maps),
	  cmocka_unit_test(within_the_clocks_error_of_a_reuse_neither_name_is_given),
	  cmocka_unit_test(a_list_that_is_cut_short_drops_the_guest))
