#include "common/go_pclntab.h"

#include "tests/unit/common/elf_fixture.h"

#define NAMES "main.hot\0main.cold"
#define FUNCTIONS "1010+20 main.hot, 1030+10 main.cold"

/* Two functions at 0x1010. The parts are at fixed offsets, and each version finds them its way. */
static void put_table(uint32_t magic, size_t word, struct vp_buffer *out)
{
	const size_t names = 96, list = 128, records = 192, record_size = 16;
	bool oldest = magic == 0xfffffffb, relative = magic < 0xfffffffa;
	size_t field = relative ? 4 : word, base = relative ? 0 : 0x1010;
	vp_buffer_le32(out, magic);
	vp_buffer_le32(out, 1 << 16 | word << 24);
	vp_buffer_uint(out, 2, word);
	if (!oldest) {
		vp_buffer_zeros(out, word * (relative ? 2 : 1));
		vp_buffer_uint(out, names, word);
		vp_buffer_zeros(out, 3 * word);
		vp_buffer_uint(out, list, word);
	}
	size_t list_at = oldest ? out->len : list;
	vp_buffer_zeros(out, records + 2 * record_size - out->len);
	memcpy(out->data + names, NAMES, sizeof(NAMES));
	for (size_t i = 0; i < 2; i++) {
		size_t record = records + i * record_size;
		vp_store(out->data + list_at + 2 * i * field, base + 0x20 * i, field);
		vp_store(out->data + list_at + (2 * i + 1) * field, record - (oldest ? 0 : list),
			 field);
		vp_store(out->data + record, base + 0x20 * i, field);
		vp_store(out->data + record + field, (oldest ? names : 0) + i * sizeof("main.hot"),
			 4);
	}
	vp_store(out->data + list_at + 4 * field, base + 0x30, field);
}

static void every_version_of_the_table_is_read(void **state)
{
	const uint32_t magics[] = { 0xfffffffb, 0xfffffffa, 0xfffffff0, 0xfffffff1 };
	for (size_t i = 0; i < 2 * VP_COUNT(magics); i++) {
		VP_AUTO_BUFFER table = { 0 };
		put_table(magics[i / 2], i % 2 ? 4 : 8, &table);
		SYMTAB t = vp_symtab_new();
		assert_true(vp_go_parse_pclntab(t, vp_buffer_cursor(&table), 0x1010));
		vp_symtab_finish(t);
		assert_table(t, FUNCTIONS);
		assert_false(vp_go_parse_pclntab(t, vp_cursor_over(table.data, 150), 0x1010));
		table.data[0] = 0xf2;
		assert_false(vp_go_parse_pclntab(t, vp_buffer_cursor(&table), 0x1010));
	}
}

/* Go's code follows that of a C function. In `data`, "table START" stands for the table. */
static void link_with_table(const char *data)
{
	VP_AUTO_BUFFER table = { 0 };
	put_table(0xfffffff1, 8, &table);
	assert_true(g_file_set_contents_full("table", (char *)table.data, (gssize)table.len,
					     G_FILE_SET_CONTENTS_NONE, 0600, NULL));
	g_autoptr(GString) source = g_string_new(".macro table start\n");
	for (size_t at = 0; at < table.len; at += 8)
		g_string_append_printf(
			source, at == 24 ? ".quad \\start\n" : ".quad %" G_GUINT64_FORMAT "\n",
			vp_load64(table.data + at));
	g_string_append_printf(source, ".endm\n" FRAME(16) "text: .skip 48\n%s\n", data);
	link_library(source->str, "", "strip a");
}

static void the_table_is_found_where_each_linker_puts_it(void **state)
{
	const char *const places[] = {
		".section .gopclntab,\"aw\"; table text",
		".section .go.buildinfo,\"aw\"; .quad 0; .section .data.rel.ro,\"aw\"; .quad 1, 2; "
		"table text",
		".section .gopclntab,\"a\"; header: table 0\n.section .go.module,\"aw\"; .quad "
		"header; .skip 21 * 8; .quad text",
	};
	for (size_t i = 0; i < VP_COUNT(places); i++) {
		link_with_table(places[i]);
		assert_file("a", true, "1000+10 fun_1000, " FUNCTIONS);
	}
}

static void the_start_of_the_code_is_taken_from_its_relocation(void **state)
{
	link_with_table(".section .gopclntab,\"aw\"; table text");
	shell("objcopy --update-section .gopclntab=table a");
	assert_file("a", true, "1000+10 fun_1000, " FUNCTIONS);
}

static void without_sections_the_table_is_the_one_that_the_runtime_points_to(void **state)
{
	const char *const starts[] = { "0", "text" };
	for (size_t i = 0; i < VP_COUNT(starts); i++) {
		g_autofree char *data =
			g_strdup_printf(".data; .balign 8; table text+8\nheader: table %s\n"
					".quad header, header + 96; .skip 20 * 8; .quad text",
					starts[i]);
		link_with_table(data);
		shell("dd if=/dev/zero of=a bs=1 seek=40 count=8 conv=notrunc status=none;"
		      "dd if=/dev/zero of=a bs=1 seek=60 count=4 conv=notrunc status=none");
		assert_file("a", true, "1000+10 fun_1000, " FUNCTIONS);
	}
}

static void the_start_of_the_code_is_not_guessed(void **state)
{
	link_with_table(".section .gopclntab,\"a\"; table 0");
	assert_file("a", true, "1000+10 fun_1000");
}

RUN_TESTS(cmocka_unit_test_setup_teardown(
		  without_sections_the_table_is_the_one_that_the_runtime_points_to, enter_scratch,
		  leave_scratch),
	  cmocka_unit_test_setup_teardown(every_version_of_the_table_is_read, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(the_table_is_found_where_each_linker_puts_it,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(the_start_of_the_code_is_taken_from_its_relocation,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(the_start_of_the_code_is_not_guessed, enter_scratch,
					  leave_scratch))
