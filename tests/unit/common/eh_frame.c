#include "common/eh_frame.h"

#include "common/buffer.h"
#include "tests/unit/unit.h"

#define SECTION 0x5000
#define BYTES(text) vp_cursor_over(text, sizeof(text) - 1)

static void put_entry(struct vp_buffer *out, uint32_t id, struct vp_cursor body)
{
	vp_buffer_le32(out, 4 + body.left);
	vp_buffer_le32(out, id);
	vp_buffer_put(out, body.at, body.left);
}

/* Returns the one FDE of a section, or zeros. `fde` lies at SECTION + 0x48. */
static struct vp_fde walk_one(size_t word_size, struct vp_cursor cie, struct vp_cursor fde)
{
	VP_AUTO_BUFFER padded = { 0 };
	VP_AUTO_BUFFER section = { 0 };
	vp_buffer_put(&padded, cie.at, cie.left);
	vp_buffer_zeros(&padded, 0x38 - padded.len);
	put_entry(&section, 0, vp_buffer_cursor(&padded));
	put_entry(&section, 0x44, fde);
	struct vp_eh_frame walk = { .bytes = vp_buffer_cursor(&section),
				    .address = SECTION,
				    .word_size = word_size,
				    .fdes_left = UINT64_MAX };
	struct vp_fde found, more;
	if (!vp_eh_frame_next(&walk, &found))
		return (struct vp_fde){ 0 };
	assert_false(vp_eh_frame_next(&walk, &more));
	return found;
}

#define CIE(encoding) BYTES("\1zR\0\1\x78\x10\1" encoding)

static void addresses_are_read_in_each_encoding(void **state)
{
	const struct vp_fde found[] = {
		walk_one(8, CIE("\x1b"), BYTES("\xb8\xbf\xff\xff\x20\0\0\0")),
		walk_one(8, CIE("\x1a"), BYTES("\xb8\xbf\x20\0")),
		walk_one(8, CIE("\x19"), BYTES("\xb8\xff\x7e\x20")),
		walk_one(8, CIE("\x01"), BYTES("\x80\x20\x20")),
		walk_one(8, CIE("\x04"), BYTES("\0\x10\0\0\0\0\0\0\x20\0\0\0\0\0\0\0")),
		walk_one(4, CIE("\x10"), BYTES("\xb8\xbf\xff\xff\x20\0\0\0")),
		walk_one(4, BYTES("\1\0"), BYTES("\0\x10\0\0\x20\0\0\0")),
		walk_one(8, BYTES("\3zSPLR\0\1\x78\x90\1\7\x9b\1\2\3\4\x1b\x02"),
			 BYTES("\0\x10\x20\0")),
	};
	for (size_t i = 0; i < VP_COUNT(found); i++) {
		assert_int_equal(found[i].start, 0x1000);
		assert_int_equal(found[i].size, 0x20);
	}
}

static void an_entry_that_is_not_understood_gives_no_function(void **state)
{
	const struct vp_cursor fde = BYTES("\0\x10\0\0\x20\0\0\0");
	assert_int_equal(walk_one(8, CIE("\x03"), fde).size, 0x20);
	assert_int_equal(walk_one(8, CIE("\x33"), fde).size, 0);
	assert_int_equal(walk_one(8, CIE("\x83"), fde).size, 0);
	assert_int_equal(walk_one(8, CIE("\x07"), fde).size, 0);
	assert_int_equal(walk_one(8, CIE("\x04"), fde).size, 0);
	assert_int_equal(walk_one(8, BYTES("\2zR\0\1\x78\x10\1\3"), fde).size, 0);
	assert_int_equal(walk_one(8, BYTES("\1zXR\0\1\x78\x10\2\3\3"), fde).size, 0);
}

RUN_TESTS(cmocka_unit_test(addresses_are_read_in_each_encoding),
	  cmocka_unit_test(an_entry_that_is_not_understood_gives_no_function))
