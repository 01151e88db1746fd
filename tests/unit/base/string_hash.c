#include "host/base/string_hash.h"

#include "tests/unit/unit.h"

#define PAIRS 10

static void strings_that_collide_in_glib_are_spread(void **state)
{
	g_autoptr(GHashTable) plain = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) keyed = g_hash_table_new(NULL, NULL);
	for (unsigned bits = 0; bits < 1 << PAIRS; bits++) {
		g_autoptr(GString) text = g_string_new(NULL);
		for (unsigned i = 0; i < PAIRS; i++)
			g_string_append(text, bits >> i & 1 ? "az" : "bY");
		g_hash_table_add(plain, GUINT_TO_POINTER(g_str_hash(text->str)));
		g_hash_table_add(keyed, GUINT_TO_POINTER(vp_string_hash(text->str)));
	}
	assert_int_equal(g_hash_table_size(plain), 1);
	assert_true(g_hash_table_size(keyed) > 1 << (PAIRS - 2));
}

static void equal_strings_have_one_hash(void **state)
{
	char copy[] = "bpf_prog_1";
	assert_int_equal(vp_string_hash(copy), vp_string_hash("bpf_prog_1"));
}

RUN_TESTS(cmocka_unit_test(strings_that_collide_in_glib_are_spread),
	  cmocka_unit_test(equal_strings_have_one_hash))
