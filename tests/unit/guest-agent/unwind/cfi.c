#include "guest-agent/unwind/cfi.h"

#include "guest-agent/unwind/state.h"
#include "tests/unit/common/elf_fixture.h"

#include <dlfcn.h>
#include <linux/perf_event.h>

#define BYTES(text) vp_cursor_over(text, sizeof(text) - 1)
#define SECTION 0x2000
#define FUNCTION 0x1000
#define RBX 3 /* its DWARF number on x86-64, and its index in a row */

/* Writes a rule as `readelf --debug-dump=frames-interp` does. */
static const char *spell(const struct vp_cfi_rule *rule)
{
	static char text[32];
	static const char *const words[] = { [VP_RULE_UNDEFINED] = "u",
					     [VP_RULE_SAME] = "u",
					     [VP_RULE_AT_EXPRESSION] = "exp",
					     [VP_RULE_EXPRESSION] = "vexp" };
	if (rule->kind == VP_RULE_REGISTER)
		g_snprintf(text, sizeof(text), "r%u", rule->reg);
	else if (rule->kind == VP_RULE_AT_CFA || rule->kind == VP_RULE_CFA)
		g_snprintf(text, sizeof(text), "%c%+d", rule->kind == VP_RULE_CFA ? 'v' : 'c',
			   (int)rule->offset);
	else
		return words[rule->kind];
	return text;
}

/* Returns the words of a line, without those in brackets, which only name a register again. */
static GPtrArray *words_of(char *line)
{
	GPtrArray *words = g_ptr_array_new();
	for (char *word; (word = strsep(&line, " "));)
		if (*word && *word != '(')
			g_ptr_array_add(words, word);
	return words;
}

static void assert_row(const struct vp_cfi_row *row, const GPtrArray *titles,
		       const GPtrArray *cells)
{
	static const char *const columns[] = {
		"ra", "rsp", "rbp", "rbx", "r12", "r13", "r14", "r15"
	};
	static const char *const names[VP_UNWIND_REGISTERS] = { "rax", "rdx", "rcx", "rbx",
								"rsi", "rdi", "rbp", "rsp",
								"r8",  "r9",  "r10", "r11",
								"r12", "r13", "r14", "r15" };
	char cfa[32] = "exp";
	if (row->cfa.kind == VP_RULE_REGISTER)
		g_snprintf(cfa, sizeof(cfa), "%s%+d", names[row->cfa.reg], (int)row->cfa.offset);
	assert_string_equal(cfa, cells->pdata[1]);
	for (size_t i = 0; i < VP_COUNT(columns); i++) {
		guint at;
		const char *cell = g_ptr_array_find_with_equal_func((GPtrArray *)titles, columns[i],
								    g_str_equal, &at)
					   ? cells->pdata[at]
					   : "u";
		assert_string_equal(spell(&row->restored[i]), strcmp(cell, "s") ? cell : "u");
	}
}

static void every_row_of_the_c_library_is_that_of_readelf(void **state)
{
	if (vp_unwind_arch_of(PERF_SAMPLE_REGS_ABI_64) != &vp_unwind_x86_64)
		skip();
	Dl_info library;
	assert_true(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library));
	const char *argv[] = { "readelf", "--debug-dump=frames-interp,no-follow-links",
			       library.dli_fname, NULL };
	g_autofree char *printed = NULL;
	assert_true(g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL,
				 &printed, NULL, NULL, NULL));
	VP_AUTO(vp_closep) int fd = open(library.dli_fname, O_RDONLY | O_CLOEXEC);
	VP_AUTO(vp_elf_freep) struct vp_elf *elf = vp_elf_open(fd);
	struct vp_cfi *cfi = vp_cfi_of_eh_frame(elf, &vp_unwind_x86_64);
	g_autoptr(GPtrArray) titles = g_ptr_array_new();
	uint64_t end = 0, rows = 0;
	for (char *rest = printed, *line; (line = strsep(&rest, "\n"));) {
		g_autoptr(GPtrArray) cells = words_of(line);
		if (cells->len < 3)
			continue;
		const uint64_t address = g_ascii_strtoull(cells->pdata[0], NULL, 16);
		struct vp_cfi_row row;
		if (!strcmp(cells->pdata[0], "LOC")) {
			g_ptr_array_unref(titles);
			titles = g_steal_pointer(&cells);
		} else if (strlen(cells->pdata[0]) != 16) {
			const char *range = strstr(cells->pdata[cells->len - 1], "..");
			end = range ? g_ascii_strtoull(range + 2, NULL, 16) : 0;
		} else if (address < end) {
			assert_true(vp_cfi_find_row(cfi, address, &row));
			assert_row(&row, titles, cells);
			rows++;
		}
	}
	vp_cfi_free(cfi);
	assert_true(rows > 10000);
}

/* Returns the information of one x86-64 function of 0x20000 bytes. */
static struct vp_cfi *cfi_with(struct vp_cursor instructions)
{
	const struct vp_cursor cie = BYTES("\0\0\0\0\1zR\0\1\x78\x10\1\3\x0c\7\x08\x90\1");
	VP_AUTO_BUFFER section = { 0 };
	vp_buffer_le32(&section, cie.left);
	vp_buffer_put(&section, cie.at, cie.left);
	vp_buffer_le32(&section, 13 + instructions.left);
	vp_buffer_le32(&section, section.len);
	vp_buffer_le32(&section, FUNCTION);
	vp_buffer_le32(&section, 0x20000);
	vp_buffer_u8(&section, 0);
	vp_buffer_put(&section, instructions.at, instructions.left);
	return vp_cfi_of_bytes(vp_buffer_cursor(&section), SECTION, &vp_unwind_x86_64);
}

/* `expected` has the offset of the frame's address and the rule of rbx, or is empty for no row. */
static void assert_rules(struct vp_cursor instructions, uint64_t offset, const char *expected)
{
	struct vp_cfi *cfi = cfi_with(instructions);
	struct vp_cfi_row row;
	char found[64] = "";
	if (vp_cfi_find_row(cfi, FUNCTION + offset, &row))
		g_snprintf(found, sizeof(found), "%d %s", (int)row.cfa.offset,
			   spell(&row.restored[RBX]));
	vp_cfi_free(cfi);
	assert_string_equal(found, expected);
}

static void the_instructions_that_compilers_rarely_write_are_understood(void **state)
{
	assert_rules(BYTES("\x05\3\2"), 0, "8 c-16");
	assert_rules(BYTES("\x11\3\x7e"), 0, "8 c+16");
	assert_rules(BYTES("\x2f\3\2"), 0, "8 c+16");
	assert_rules(BYTES("\x14\3\2"), 0, "8 v-16");
	assert_rules(BYTES("\x15\3\x7f"), 0, "8 v+8");
	assert_rules(BYTES("\x16\3\1\x30"), 0, "8 vexp");
	assert_rules(BYTES("\x83\2\x06\3"), 0, "8 u");
	assert_rules(BYTES("\x12\7\x7c\x2e\x10\x2d"), 0, "32 u");
	assert_rules(BYTES("\x13\x7d"), 0, "24 u");
	for (uint64_t late = 0; late < 2; late++) {
		assert_rules(BYTES("\4\0\0\1\0\x0e\x10"), 0xffff + late, late ? "16 u" : "8 u");
		assert_rules(BYTES("\1\x40\x10\0\0\x0e\x10"), 0x3f + late, late ? "16 u" : "8 u");
	}
}

static void damaged_instructions_give_no_row(void **state)
{
	assert_rules(BYTES(""), 0x1ffff, "8 u");
	assert_rules(BYTES(""), 0x20000, "");
	assert_rules(BYTES(""), -1ULL, "");
	assert_rules(BYTES("\x3f\3"), 0, "");
	assert_rules(BYTES("\x0e"), 0, "");
	assert_rules(BYTES("\x10\3\x20\x30"), 0, "");
	assert_rules(BYTES("\x0b"), 0, "");
	assert_rules(BYTES("\x0a\x0a\x0a\x0a\x0a\x0a\x0a\x0a\x0a"), 0, "");
	assert_rules(BYTES("\x0f\1\x30\x0e\x10"), 0, "");
}

/* Returns 0 if the expression has no value. The frame's address is 1000, and rbx holds 500. */
static uint64_t value_of(struct vp_cursor expression)
{
	const struct vp_cfi_rule rule = { .expression_size = (uint32_t)expression.left,
					  .expression = expression.at };
	const struct vp_registers regs = { .value[RBX] = 500, .known = 1 << RBX };
	struct vp_stack_copy stack = { 1000, BYTES("\7\0\0\0\0\0\0\0"), 8, false };
	uint64_t value;
	return vp_expression_evaluate(&rule, &regs, &stack, &(uint64_t){ 1000 }, &value) ? value
											 : 0;
}

static void an_expression_takes_its_operands_with_their_signs(void **state)
{
	assert_int_equal(value_of(BYTES("\x06")), 7);
	assert_int_equal(value_of(BYTES("\x08\xff\x22")), 1255);
	assert_int_equal(value_of(BYTES("\x09\xff\x22")), 999);
	assert_int_equal(value_of(BYTES("\x0d\xfe\xff\xff\xff\x22")), 998);
	assert_int_equal(value_of(BYTES("\x11\x7d\x22\x23\x80\1")), 1125);
	assert_int_equal(value_of(BYTES("\x73\x7f")), 499);
	assert_int_equal(value_of(BYTES("\x92\3\2\x32\x1e")), 1004);
	assert_int_equal(value_of(BYTES("\x74\1")), 0);
	assert_int_equal(value_of(BYTES("\x23")), 0);
	assert_int_equal(value_of(BYTES("\x2f\0\0")), 0);
}

RUN_TESTS(cmocka_unit_test(every_row_of_the_c_library_is_that_of_readelf),
	  cmocka_unit_test(the_instructions_that_compilers_rarely_write_are_understood),
	  cmocka_unit_test(damaged_instructions_give_no_row),
	  cmocka_unit_test(an_expression_takes_its_operands_with_their_signs))
