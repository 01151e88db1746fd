#include "tests/unit/common/elf_fixture.h"

static void build_ids_keep_their_length(void **state)
{
	for (size_t len = 1; len <= VP_BUILDID_MAX; len++) {
		VP_AUTO_BUFFER note = { 0 };
		vp_buffer_le32(&note, 4);
		vp_buffer_le32(&note, len);
		vp_buffer_le32(&note, 3);
		vp_buffer_string(&note, "GNU");
		vp_buffer_put(&note, "abcdefghijklmnopqrst", len);
		vp_buffer_align(&note, 4);
		struct vp_buildid id = vp_buildid_from_notes(note.data, note.len);
		VP_AUTO_BUFFER wire = { 0 };
		vp_buildid_encode(&id, &wire);
		struct vp_cursor c = vp_buffer_cursor(&wire);
		id = vp_buildid_decode(&c);
		assert_int_equal(strlen(vp_buildid_hex(&id).text), 2 * len);
		assert_memory_equal(id.bytes, "abcdefghijklmnopqrst", len);
	}
}

static void the_id_that_the_linker_wrote_is_read_in_both_classes(void **state)
{
	link_library("nop\n", "--build-id=0x0123abcd",
		     "ld -shared --build-id=none a.o -o none; objcopy -O elf32-little a narrow");
	const char *const expected[][2] = {
		{ "a", "0123abcd" }, { "narrow", "0123abcd" }, { "none", "" }, { "a.s", "" }
	};
	for (size_t i = 0; i < VP_COUNT(expected); i++) {
		VP_AUTO(vp_closep) int fd = open(expected[i][0], O_RDONLY | O_CLOEXEC);
		struct vp_buildid id = vp_buildid_from_elf(fd);
		assert_string_equal(vp_buildid_hex(&id).text, expected[i][1]);
	}
}

static void padding_is_ignored_and_an_empty_id_equals_nothing(void **state)
{
	const uint8_t bytes[VP_BUILDID_MAX + 1] = { 1, 2, 3 };
	struct vp_buildid exact = vp_buildid_of(bytes, 3), padded = vp_buildid_of(bytes, 20),
			  shorter = vp_buildid_of(bytes, 2), too_long = vp_buildid_of(bytes, 21);
	assert_true(vp_buildid_equal(&exact, &padded));
	assert_false(vp_buildid_equal(&exact, &shorter));
	assert_int_equal(too_long.len, 0);
	assert_false(vp_buildid_equal(&too_long, &too_long));
}

RUN_TESTS(cmocka_unit_test_setup_teardown(build_ids_keep_their_length, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(the_id_that_the_linker_wrote_is_read_in_both_classes,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(padding_is_ignored_and_an_empty_id_equals_nothing,
					  enter_scratch, leave_scratch))
