#include "common/perf_map.h"

#include "tests/unit/common/elf_fixture.h"

static void assert_map(const char *text, const char *expected)
{
	g_autofree char *copy = g_strdup(text);
	SYMTAB t = vp_perf_map_parse(copy);
	assert_table(t, expected);
}

static void names_keep_their_spaces_and_bad_lines_are_skipped(void **state)
{
	assert_map("20 8 JS:*run (/a.js:3)\r\nnonsense\n30 0 empty\nffffffffffffffff 2 wraps\n0x10 "
		   "0x4 first\n",
		   "10+4 first, 20+8 JS:*run (/a.js:3)");
	assert_map("", "");
}

static void a_line_that_is_still_being_written_is_left_out(void **state)
{
	assert_map("10 4 whole\n20 4 ha", "10+4 whole");
}

static void an_address_with_two_names_gets_neither(void **state)
{
	assert_map("10 8 old\n14 8 new\n20 4 twice\n20 4 twice\n", "20+4 twice");
}

static void a_map_with_too_many_lines_gives_no_names_and_says_so(void **state)
{
	VP_AUTO_BUFFER text = { 0 };
	for (size_t i = 0; i < VP_SYMTAB_MAX_SYMBOLS; i++)
		vp_buffer_put(&text, "1 1 a\n", 6);
	vp_buffer_string(&text, "1 1 b\n");
	SYMTAB t = vp_perf_map_parse((char *)text.data);
	assert_table(t, "");
	assert_true(t->truncated);
}

RUN_TESTS(cmocka_unit_test(names_keep_their_spaces_and_bad_lines_are_skipped),
	  cmocka_unit_test(a_line_that_is_still_being_written_is_left_out),
	  cmocka_unit_test(an_address_with_two_names_gets_neither),
	  cmocka_unit_test(a_map_with_too_many_lines_gives_no_names_and_says_so))
