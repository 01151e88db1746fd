#include "common/buffer.h"
#include "tests/unit/unit.h"

static void a_read_past_the_end_gives_nothing_from_then_on(void **state)
{
	struct vp_cursor c = vp_cursor_over("\1\2\3", 3);
	assert_int_equal(vp_cursor_le16(&c), 0x201);
	assert_false(c.overrun);
	assert_int_equal(vp_cursor_le16(&c), 0);
	assert_int_equal(vp_cursor_u8(&c), 0);
	assert_true(c.overrun);
}

static void a_count_that_overflows_and_a_string_without_end_are_overruns(void **state)
{
	struct vp_cursor array = vp_cursor_over("12345678", 8), text = array;
	assert_null(vp_cursor_array(&array, (1ULL << 61) + 1, 8));
	assert_string_equal(vp_cursor_string(&text), "");
	assert_true(array.overrun && text.overrun);
}

static void varints_of_every_length_read_back_and_an_endless_one_does_not(void **state)
{
	VP_AUTO_BUFFER wire = { 0 };
	for (unsigned bit = 0; bit < 64; bit++)
		vp_buffer_varint(&wire, 1ULL << bit);
	for (int i = 0; i < VP_VARINT_MAX; i++)
		vp_buffer_u8(&wire, 0x81);
	vp_buffer_u8(&wire, 1);
	struct vp_cursor c = vp_buffer_cursor(&wire);
	for (unsigned bit = 0; bit < 64; bit++)
		assert_int_equal(vp_cursor_varint(&c), 1ULL << bit);
	assert_false(c.overrun);
	assert_int_equal(vp_cursor_varint(&c), 0);
	assert_true(c.overrun);
}

RUN_TESTS(cmocka_unit_test(a_read_past_the_end_gives_nothing_from_then_on),
	  cmocka_unit_test(a_count_that_overflows_and_a_string_without_end_are_overruns),
	  cmocka_unit_test(varints_of_every_length_read_back_and_an_endless_one_does_not))
