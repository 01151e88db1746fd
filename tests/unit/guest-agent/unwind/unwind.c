/* What tests/agent/test_stacks.py cannot run: arm64, and a jitdump caught in the middle of a
 * change. */
#include "guest-agent/unwind/unwind.h"

#include "tests/unit/unit.h"

#include <sys/mman.h>

#define CODE 0x400000ULL
#define STACK 0x7000ULL
#define FUNCTION_SIZE 0x100ULL
#define BYTES(text) vp_cursor_over(text, sizeof(text) - 1)

static void put_entry(struct vp_buffer *out, uint32_t id, struct vp_cursor head,
		      struct vp_cursor program)
{
	size_t len = (4 + head.left + program.left + 3) & ~3UL;
	vp_buffer_le32(out, len);
	vp_buffer_le32(out, id);
	vp_buffer_put(out, head.at, head.left);
	vp_buffer_put(out, program.at, program.left);
	vp_buffer_align(out, 4);
}

/* Describes functions that follow each other from address 0, and that the section follows. */
static void put_eh_frame(struct vp_buffer *out, struct vp_cursor cie,
			 const struct vp_cursor *programs, size_t count)
{
	put_entry(out, 0, BYTES("\1zR\0"), cie);
	for (size_t i = count; i--;) {
		VP_AUTO_BUFFER head = { 0 };
		vp_buffer_le32(&head, (i - count) * FUNCTION_SIZE - out->len - 8);
		vp_buffer_le32(&head, FUNCTION_SIZE);
		vp_buffer_u8(&head, 0);
		put_entry(out, (uint32_t)out->len + 4, vp_buffer_cursor(&head), programs[i]);
	}
}

static bool find_table(void *table, uint64_t file, struct vp_unwind_table **out)
{
	*out = table;
	return true;
}

/* A leaf without a frame, a function that has saved x29 and x30 in 32 bytes, and an entry. */
static void unwind_arm64(const uint64_t *stack, size_t words, struct vp_unwound *out)
{
	const struct vp_cursor programs[] = { BYTES(""), BYTES("\x0e\x20\x9d\4\x9e\3"),
					      BYTES("\7\x1e") };
	VP_AUTO_BUFFER eh_frame = { 0 };
	put_eh_frame(&eh_frame, BYTES("\4\x78\x1e\1\x1b\x0c\x1f\0"), programs, VP_COUNT(programs));
	struct vp_unwind_table *table = vp_unwind_table_new_for_jit(
		vp_buffer_cursor(&eh_frame), 3 * FUNCTION_SIZE, &vp_unwind_arm64);
	const uint64_t sampled[VP_UNWIND_REGISTERS] = {
		[30] = CODE + 0x110, [31] = STACK, [32] = CODE + 8
	};
	const struct vp_unwind_map map = { CODE, CODE + 3 * FUNCTION_SIZE, 0, 1 };
	vp_unwind(&(struct vp_unwind_input){ &vp_unwind_arm64,
					     sampled,
					     vp_cursor_over(stack, words * 8),
					     &map,
					     1,
					     find_table,
					     table,
					     NULL,
					     { 0 },
					     { .fd = -1 },
					     NULL },
		  out);
	vp_unwind_table_free(table);
}

static void arm64_goes_through_the_link_register_and_a_signed_return_address(void **state)
{
	static struct vp_unwound out;
	unwind_arm64((const uint64_t[]){ 0, 0x2bULL << 48 | (CODE + 0x210), 0, 0 }, 4, &out);
	const uint64_t expected[] = { CODE + 8, CODE + 0x10f, CODE + 0x20f };
	assert_true(out.finished);
	assert_int_equal(out.depth, VP_COUNT(expected));
	assert_memory_equal(out.frames, expected, sizeof(expected));
}

static void a_short_copy_or_a_wild_address_ends_the_stack_unfinished(void **state)
{
	static struct vp_unwound out;
	for (size_t words = 1; words <= 2; words++) {
		unwind_arm64((const uint64_t[]){ 0, STACK }, words, &out);
		assert_false(out.finished);
		assert_int_equal(out.depth, 2);
	}
}

static void the_target_of_a_direct_call_is_known(void **state)
{
	int64_t distance = 0;
	assert_true(vp_unwind_x86_64.ends_in_call(BYTES("\x90\x41\xff\x54\x24\x08"), &distance));
	assert_int_equal(distance, 0);
	assert_false(vp_unwind_x86_64.ends_in_call(BYTES("\x90\x90\x90\xff\xe0"), &distance));
	assert_true(vp_unwind_x86_64.ends_in_call(BYTES("\xe8\xf0\xff\xff\xff"), &distance));
	assert_int_equal(distance, -16);
	assert_true(vp_unwind_arm64.ends_in_call(BYTES("\xfe\xff\xff\x97"), &distance));
	assert_int_equal(distance, -12);
}

static void put_words(struct vp_buffer *out, const uint64_t *words, size_t count)
{
	vp_buffer_put(out, words, count * sizeof(*words));
}

/* A `frame_size` of 0 gives code without information. */
static void put_load(struct vp_buffer *dump, uint64_t start, uint8_t frame_size)
{
	VP_AUTO_BUFFER eh_frame = { 0 };
	const struct vp_cursor program = vp_cursor_over((const uint8_t[]){ 0x0e, frame_size }, 2);
	if (frame_size) {
		put_eh_frame(&eh_frame, BYTES("\1\x78\x10\1\x1b\x0c\7\x08\x90\1"), &program, 1);
		put_words(dump,
			  (const uint64_t[]){ 4 | (40ULL + eh_frame.len) << 32, 0, eh_frame.len, 0,
					      0 },
			  5);
		vp_buffer_put(dump, eh_frame.data, eh_frame.len);
	}
	put_words(dump, (const uint64_t[]){ 64ULL << 32, 0, 0, start, start, FUNCTION_SIZE, 0, 0 },
		  8);
}

static uint64_t frame_size_at(struct vp_unwind_jit *jit, uint64_t address)
{
	assert_true(vp_unwind_jit_catch_up(jit));
	const struct vp_unwind_row *row = vp_unwind_jit_row(jit, &vp_unwind_x86_64, address);
	return row && row->kind == VP_ROW_CFI ? row->cfa.offset : 0;
}

static void a_jitdump_describes_the_newest_code_that_it_has_written_whole(void **state)
{
	int fd = memfd_create("dump", 0);
	struct vp_unwind_jit *jit = vp_unwind_jit_new(fd);
	assert_int_equal(frame_size_at(jit, CODE), 0);

	VP_AUTO_BUFFER dump = { 0 };
	put_words(&dump, (const uint64_t[]){ 0x14a695444, 40, 0, 0, 0 }, 5);
	put_load(&dump, CODE + FUNCTION_SIZE, 48);
	put_load(&dump, CODE, 32);
	put_load(&dump, CODE, 64);
	assert_int_equal(pwrite(fd, dump.data, dump.len - 1, 0), dump.len - 1);
	assert_int_equal(frame_size_at(jit, CODE), 32);
	assert_int_equal(frame_size_at(jit, CODE + FUNCTION_SIZE), 48);
	assert_int_equal(frame_size_at(jit, CODE - 1), 0);

	put_words(&dump,
		  (const uint64_t[]){ 1 | 64ULL << 32, 0, 0, 0, CODE, 2 * CODE, FUNCTION_SIZE, 0 },
		  8);
	put_load(&dump, CODE + FUNCTION_SIZE + 1, 0);
	assert_int_equal(pwrite(fd, dump.data, dump.len, 0), dump.len);
	assert_int_equal(frame_size_at(jit, 2 * CODE), 64);
	assert_int_equal(frame_size_at(jit, CODE), 0);
	assert_int_equal(frame_size_at(jit, CODE + FUNCTION_SIZE), 0);
	vp_unwind_jit_shrink(jit);
	assert_int_equal(frame_size_at(jit, 2 * CODE), 64);
	vp_unwind_jit_free(jit);
}

RUN_TESTS(cmocka_unit_test(arm64_goes_through_the_link_register_and_a_signed_return_address),
	  cmocka_unit_test(a_short_copy_or_a_wild_address_ends_the_stack_unfinished),
	  cmocka_unit_test(the_target_of_a_direct_call_is_known),
	  cmocka_unit_test(a_jitdump_describes_the_newest_code_that_it_has_written_whole))
