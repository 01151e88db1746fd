/* The bytes here are written out from docs/protocol.md, so a change on the wire fails a test. */
#include "common/messages.h"

#include "tests/unit/unit.h"

#define Z3 "\0\0\0"
#define Z7 "\0\0\0\0\0\0\0"
#define DIGEST "0123456789abcdef0123456789abcdef"

/* `value` encodes to `bytes`, which decode to what encodes to them again. Fewer than `least` of
 * them are refused. */
#define ASSERT_WIRE(name, bytes, least, ...)                                   \
	do {                                                                   \
		VP_AUTO_BUFFER wire = { 0 };                                   \
		struct vp_##name got = { 0 };                                  \
		vp_##name##_encode(&(struct vp_##name){ __VA_ARGS__ }, &wire); \
		assert_bytes(&wire, bytes, sizeof(bytes) - 1);                 \
		struct vp_cursor c = vp_cursor_over(bytes, (least)-1);         \
		assert_false(vp_##name##_decode(&c, &got));                    \
		c = vp_cursor_over(bytes, sizeof(bytes) - 1);                  \
		assert_true(vp_##name##_decode(&c, &got) && !c.left);          \
		vp_##name##_encode(&got, &wire);                               \
		assert_bytes(&wire, bytes, sizeof(bytes) - 1);                 \
	} while (0)

static void assert_bytes(struct vp_buffer *wire, const char *bytes, size_t len)
{
	assert_int_equal(wire->len, len);
	assert_memory_equal(wire->data, bytes, len);
	wire->len = 0;
}

static struct vp_digest digest(void)
{
	struct vp_digest d;
	memcpy(d.bytes, DIGEST, sizeof(d.bytes));
	return d;
}

static void requests_have_their_documented_bytes(void **state)
{
	ASSERT_WIRE(start, "\7" Z3 "\x63" Z3, 8, .flags = 7, .stack_hz = 99);
	ASSERT_WIRE(fetch, "\2" Z3 "\1", 5, .file = 2, .whole = true);
	ASSERT_WIRE(fetch, "\2" Z3 "\0" DIGEST, 5, .file = 2, .has_digest = true,
		    .digest = digest());
}

static void reports_on_the_kernel_have_their_documented_bytes(void **state)
{
	ASSERT_WIRE(kernel_report, "\1" Z7 "\2" Z7 "\3" Z7 "\4" Z7 "_text\0\1\x09", 40, .began = 1,
		    .ended = 2, .text_start = 3, .text_end = 4, .reference_symbol = "_text",
		    .id = { 1, { 9 } });
	ASSERT_WIRE(kernel_part, "kvm\0\x80\1\2\3\4\0", 10, .name = "kvm", .start = 128, .size = 2,
		    .instance = 3, .loaded_at = 4);
	ASSERT_WIRE(cpu_report, "\3\5\0", 3, .cpu = 3, .firmware_index = 4,
		    .apic_id = VP_CPU_ID_UNKNOWN);
}

static void reports_on_time_have_their_documented_bytes(void **state)
{
	ASSERT_WIRE(started, "\3" Z3 "\4" Z7, 12, .flags = 3, .stack_period = 4);
	ASSERT_WIRE(pong, "\1" Z7 "\2" Z7, 16, .token = 1, .now = 2);
	ASSERT_WIRE(ptp_reading, "\1" Z7 "\2" Z7 "\3" Z7, 24, .guest_time = 1, .host_real_time = 2,
		    .error = 3);
	ASSERT_WIRE(tsc_reading, "\1" Z7 "\2" Z7 "\3" Z7 "\4" Z3, 28, .pair = { 1, 2, 3 },
		    .apic_id = 4);
	ASSERT_WIRE(heartbeat, "\5" Z7 "\2", 9, .time = 5, .flags = VP_HEARTBEAT_LAST);
	ASSERT_WIRE(stack_period, "\1" Z7 "\2" Z7, 16, .time = 1, .period = 2);
	ASSERT_WIRE(start_progress, "\2\7" Z7, 9, .phase = VP_PHASE_PROCESSES, .done = 7);
	ASSERT_WIRE(text_request, "\1" Z7 "\2" Z3, 12, .start = 1, .size = 2);
	ASSERT_WIRE(text_piece, "\2\1" Z7 "code", 9, .status = VP_KERNEL_TEXT_DENIED, .start = 1,
		    .bytes = vp_cursor_over("code", 4));
	ASSERT_WIRE(os_release, "a\0b c\0", 6, .id = "a", .id_like = "b c");
}

static void reports_on_programs_have_their_documented_bytes(void **state)
{
	ASSERT_WIRE(task_event, "\4\1\2\3\5\6\7\x08\x09x\0", 11, .kind = VP_TASK_MAP, .time = 1,
		    .pid = 2, .tid = 3, .parent_tid = 5, .file = 6, .start = 7, .len = 8,
		    .offset = 9, .name = "x");
	ASSERT_WIRE(stack, "\1" Z7 "\2" Z3 "\3" Z3 "\4" Z3 "\1" Z3 "\5" Z7, 32, .time = 1, .cpu = 2,
		    .pid = 3, .tid = 4, .depth = 1, .frames = { 5 });
	ASSERT_WIRE(file_report, "\1" Z3 "\2\0/x\0", 9, .number = 1, .kind = VP_FILE_GONE,
		    .path = "/x");
	ASSERT_WIRE(fetched, "\1" Z3 "\1\2", 5, .file = 1, .whole = true, .flags = VP_FETCHED_CUT);
	ASSERT_WIRE(fetched, "\1" Z3 "\0\1" DIGEST, 38, .file = 1, .flags = VP_FETCHED_SAME,
		    .digest = digest());
	ASSERT_WIRE(agent_cost, "\1" Z7 "\2" Z7 "\3" Z7 "\4" Z7 "\5" Z7 "\6" Z7, 48, .cpu_ns = 1,
		    .wall_ns = 2, .switches = 3, .lost_records = 4, .lost_stacks = 5,
		    .peak_resident_kib = 6);
}

static void a_welcome_of_the_first_release_has_no_features(void **state)
{
	ASSERT_WIRE(welcome, "\1\0\2" Z3 "\3" Z7 "v\0r\0s\0t\0\1" Z3, 22, .version = 1, .cpus = 2,
		    .now = 3, .agent_version = "v", .arch = "r", .release = "s", .boot_id = "t",
		    .features = VP_AGENT_SERVES_EARLY);
	struct vp_cursor c = vp_cursor_over("\1\0\2" Z3 "\3" Z7 "v\0r\0s\0t", 22);
	struct vp_welcome got = { .features = 1 };
	assert_true(vp_welcome_decode(&c, &got));
	assert_int_equal(got.features, 0);
}

static void single_values_have_their_documented_bytes(void **state)
{
	VP_AUTO_BUFFER wire = { 0 };
	vp_hello_encode(1, &wire);
	vp_ping_encode(2, &wire);
	vp_released_encode(300, &wire);
	vp_notice_encode("hi", &wire);
	struct vp_cursor c = vp_buffer_cursor(&wire);
	uint16_t version;
	uint64_t token;
	uint32_t file;
	const char *text;
	assert_true(vp_hello_decode(&c, &version) && version == 1);
	assert_true(vp_ping_decode(&c, &token) && token == 2);
	assert_true(vp_released_decode(&c, &file) && file == 300);
	assert_true(vp_notice_decode(&c, &text) && !strcmp(text, "hi"));
	assert_false(vp_notice_decode(&c, &text));
	assert_bytes(&wire, "\1\0\2" Z7 "\xac\2hi", 15);
}

static void switches_count_from_the_one_before(void **state)
{
	VP_AUTO_BUFFER wire = { 0 };
	vp_switches_cpu_encode(3, &wire);
	vp_switch_encode(&(struct vp_switch){ 100, 0 }, 0, &wire);
	vp_switch_encode(&(struct vp_switch){ 105, VP_TID_UNKNOWN }, 100, &wire);
	struct vp_cursor c = vp_buffer_cursor(&wire);
	uint64_t cpu;
	struct vp_switch got = { 0 };
	assert_true(vp_switches_cpu_decode(&c, &cpu) && cpu == 3);
	assert_true(vp_switch_decode(&c, &got) && got.time == 100 && got.tid == 0);
	assert_true(vp_switch_decode(&c, &got) && got.time == 105 && got.tid == VP_TID_UNKNOWN);
	assert_bytes(&wire, "\3\x64\1\5", 5);
}

static void a_stack_that_is_empty_or_too_deep_is_refused(void **state)
{
	static const uint32_t depths[] = { 0, VP_STACK_MAX, VP_STACK_MAX + 1 };
	for (size_t i = 0; i < VP_COUNT(depths); i++) {
		VP_AUTO_BUFFER wire = { 0 };
		vp_buffer_zeros(&wire, 20);
		vp_buffer_le32(&wire, depths[i]);
		vp_buffer_zeros(&wire, depths[i] * sizeof(uint64_t));
		struct vp_cursor c = vp_buffer_cursor(&wire);
		assert_int_equal(vp_stack_decode(&c, &(struct vp_stack){ 0 }),
				 depths[i] == VP_STACK_MAX);
	}
}

static void a_task_event_that_is_cut_anywhere_is_refused(void **state)
{
	const struct vp_task_event sent = { VP_TASK_MAP, 1,    2,    3,	     4, UINT64_MAX,
					    1ULL << 47,	 4096, 8192, "name", 0 };
	VP_AUTO_BUFFER wire = { 0 };
	vp_task_event_encode(&sent, &wire);
	struct vp_task_event got;
	for (size_t len = 0; len <= wire.len; len++)
		assert_int_equal(vp_task_event_decode(
					 &(struct vp_cursor){ .at = wire.data, .left = len }, &got),
				 len == wire.len);
	assert_true(got.time == sent.time && got.start == sent.start && got.parent_tid == 3 &&
		    got.file == 4);
}

RUN_TESTS(cmocka_unit_test(requests_have_their_documented_bytes),
	  cmocka_unit_test(reports_on_the_kernel_have_their_documented_bytes),
	  cmocka_unit_test(reports_on_time_have_their_documented_bytes),
	  cmocka_unit_test(reports_on_programs_have_their_documented_bytes),
	  cmocka_unit_test(a_welcome_of_the_first_release_has_no_features),
	  cmocka_unit_test(single_values_have_their_documented_bytes),
	  cmocka_unit_test(switches_count_from_the_one_before),
	  cmocka_unit_test(a_stack_that_is_empty_or_too_deep_is_refused),
	  cmocka_unit_test(a_task_event_that_is_cut_anywhere_is_refused))
