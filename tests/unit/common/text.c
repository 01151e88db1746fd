#include "common/text.h"

#include "tests/unit/unit.h"

static void only_printable_ascii_stays_at_any_position(void **state)
{
	for (int byte = 0; byte < 256; byte++) {
		for (size_t at = 0; at < 19; at++) {
			char text[] = " ~ ~~  ~abcdefghijk", expected[sizeof(text)];
			memcpy(expected, text, sizeof(text));
			text[at] = (char)byte;
			expected[at] = (char)(byte >= ' ' && byte <= '~' ? byte : '?');
			vp_text_defuse(text, sizeof(text) - 1);
			assert_string_equal(text, expected);
		}
	}
}

static void well_formed_characters_stay_unless_they_move_text(void **state)
{
	char text[] = "\xc3\xa9 \xe2\x82\xac \xf0\x9f\x90\xa7 \xc2\x9b \xc0\xaf \xed\xa0\x80 "
		      "\xe2\x80\xa8 \xe2\x82";
	vp_text_defuse(text, sizeof(text) - 1);
	g_strdelimit(text, "?", '-');
	assert_string_equal(text, "\xc3\xa9 \xe2\x82\xac \xf0\x9f\x90\xa7 -- -- --- --- --");
}

static void a_shortened_name_ends_in_its_address(void **state)
{
	const char *name = "abcdefghijklmnopqrstuvwxyz0123456789";
	char out[33] = "";
	assert_int_equal(vp_text_shorten(out, 32, name, 32, 0xf00), 32);
	assert_string_equal(out, "abcdefghijklmnopqrstuvwxyz012345");
	assert_int_equal(vp_text_shorten(out, 32, name, 33, 0xf00), 32);
	assert_string_equal(out, "abcdefghijklmnopqrstuvwxyz...f00");
}

static void a_line_is_split_into_its_first_words(void **state)
{
	char line[] = " one\ttwo  three", *words[2];
	assert_int_equal(vp_text_split(line, words, 2), 2);
	assert_string_equal(words[0], "one");
	assert_string_equal(words[1], "two");
}

static void terminal_controls_are_defused_and_text_is_kept(void **state)
{
	char text[] = "caf\xc3\xa9 \x1b[2J\n\xc2\x9b\xff\x7f.";
	vp_text_defuse(text, strlen(text));
	assert_string_equal(text, "caf\xc3\xa9 ?[2J?????.");
}

RUN_TESTS(cmocka_unit_test(terminal_controls_are_defused_and_text_is_kept),
	  cmocka_unit_test(only_printable_ascii_stays_at_any_position),
	  cmocka_unit_test(well_formed_characters_stay_unless_they_move_text),
	  cmocka_unit_test(a_shortened_name_ends_in_its_address),
	  cmocka_unit_test(a_line_is_split_into_its_first_words))
