#include "tests/unit/made_up_ram.h"
#include "tests/unit/unit.h"

#define TEXT 0xffffffff81000000
#define PLACE (TEXT + AT_CONSTANTS)

static char *tables_of(enum table_layout layout, struct vp_buffer *out)
{
	GString *text =
		kallsyms_of(&(struct ram_recipe){ .text = TEXT, .layout = layout, .prefix = "fn" });
	/* Other tables hold the digits too. */
	for (int digit = '0'; digit <= '9'; digit++)
		vp_buffer_le16(out, (uint8_t)digit);
	vp_buffer_align(out, 8);
	put_tables(text->str, layout, PLACE, out);
	return g_string_free(text, FALSE);
}

/* Returns the text of the table that is found, or NULL. */
static char *decode(const struct vp_buffer *bytes, uint64_t text)
{
	g_autofree uint8_t *exact = g_memdup2(bytes->data, bytes->len);
	VP_AUTO(vp_kallsyms_table_freep)
	struct vp_kallsyms_table *table = vp_kallsyms_table_find(exact, bytes->len, PLACE, text);
	VP_AUTO_BUFFER out = { 0 };
	for (size_t next = 0; table && vp_kallsyms_table_print(table, &next, out.len + 100, &out);)
		continue;
	return table ? g_strdup(vp_buffer_text(&out)) : NULL;
}

static void every_layout_is_probed(void **state)
{
	for (enum table_layout layout = 0; layout < TABLE_LAYOUTS; layout++) {
		VP_AUTO_BUFFER bytes = { 0 };
		g_autofree char *expected = tables_of(layout, &bytes),
				*found = decode(&bytes, TEXT);
		assert_non_null(found);
		assert_string_equal(found, expected);
	}
}

static void tables_that_put_the_text_elsewhere_are_refused(void **state)
{
	for (enum table_layout layout = 0; layout < TABLE_LAYOUTS; layout++) {
		VP_AUTO_BUFFER bytes = { 0 };
		g_free(tables_of(layout, &bytes));
		assert_null(decode(&bytes, TEXT + 2 * VP_MIB));
	}
}

static void tables_with_a_part_missing_are_refused(void **state)
{
	for (enum table_layout layout = 0; layout < TABLE_LAYOUTS; layout++) {
		VP_AUTO_BUFFER whole = { 0 };
		g_autofree char *expected = tables_of(layout, &whole);
		for (size_t at = 0; at + 512 < whole.len; at += 512) {
			VP_AUTO_BUFFER bytes = { 0 };
			vp_buffer_put(&bytes, whole.data, whole.len);
			memset(bytes.data + at, 0, 512);
			g_autofree char *found = decode(&bytes, TEXT);
			assert_true(!found || !strcmp(found, expected));
		}
	}
}

static void a_name_cannot_start_a_line_of_its_own(void **state)
{
	VP_AUTO_BUFFER out = { 0 };
	vp_kallsyms_put_line(&out, 1, '\n', "a\nffffffff81000000 T b", "c d");
	assert_string_equal(vp_buffer_text(&out),
			    "0000000000000001 ? a?ffffffff81000000?T?b\t[c?d]\n");
}

RUN_TESTS(cmocka_unit_test(every_layout_is_probed),
	  cmocka_unit_test(tables_that_put_the_text_elsewhere_are_refused),
	  cmocka_unit_test(tables_with_a_part_missing_are_refused),
	  cmocka_unit_test(a_name_cannot_start_a_line_of_its_own))
