#include "tests/unit/common/elf_fixture.h"

#define SPAN 3000

static void add(struct vp_symtab *t, uint64_t start, uint64_t size, const char *name)
{
	assert_true(vp_symtab_add(t, start, size, name, strlen(name)));
}

static struct vp_symtab *over_the_wire(const struct vp_symtab *t, size_t limit)
{
	VP_AUTO_BUFFER wire = { 0 };
	vp_symtab_encode(t, limit, &wire);
	assert_true(wire.len <= limit);
	struct vp_symtab *read = NULL;
	assert_int_equal(vp_symtab_decode(vp_buffer_cursor(&wire), &read, &(struct vp_error){ "" }),
			 0);
	return read;
}

/* `owner` gets the number of the symbol that covers each address and starts last, or 0. */
static struct vp_symtab *random_table(GRand *random, uint64_t base, int first, int *owner)
{
	struct vp_symtab *t = vp_symtab_new();
	int starts[SPAN] = { 0 };
	for (int number = first; number < first + 100; number++) {
		int start = g_rand_int_range(random, 0, SPAN - 100),
		    size = g_rand_int_range(random, 1, 100);
		g_autofree char *name = g_strdup_printf("%d", number);
		add(t, base + start, size, name);
		for (int at = start; at < start + size; at++) {
			if (starts[at] <= start) {
				starts[at] = start;
				owner[at] = number;
			}
		}
	}
	vp_symtab_finish_nested(t);
	return t;
}

static void the_innermost_symbol_wins_and_a_second_table_only_fills_gaps(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (unsigned round = 0; round < 50; round++) {
		/* The addresses lie on both sides of a carry. */
		uint64_t base = (1ULL << (12 + round)) - SPAN / 2;
		int upper[SPAN] = { 0 }, lower[SPAN] = { 0 };
		SYMTAB t = random_table(random, base, 1, upper);
		SYMTAB below = random_table(random, base, 1000, lower);
		vp_symtab_fill_gaps(t, below);
		for (int at = 0; at < SPAN; at++) {
			const struct vp_symbol *found = vp_symtab_find(t, base + at);
			assert_int_equal(found ? strtol(vp_symtab_name(t, found), NULL, 10) : 0,
					 upper[at] ? upper[at] : lower[at]);
		}
	}
}

static void a_plain_finish_ends_each_symbol_at_the_next(void **state)
{
	SYMTAB t = vp_symtab_new();
	add(t, 0x20, 8, "loser");
	add(t, 0x10, 0x100, "first");
	add(t, 0x20, 4, "second");
	add(t, UINT64_MAX - 1, 8, "wraps");
	vp_symtab_finish(t);
	assert_table(t, "10+10 first, 20+4 second");
	assert_int_equal(vp_symtab_next_start(t, 0x10), 0x20);
	assert_int_equal(vp_symtab_next_start(t, 0x20), UINT64_MAX);
	t->segments[t->segment_count++] = (struct vp_segment){ 0x10, 0x1000, 0x11 };
	assert_ptr_equal(vp_symtab_find_offset(t, 0x1010), vp_symtab_at(t, 1));
	assert_null(vp_symtab_find_offset(t, 0x1011));
}

static void generated_names_are_told_from_real_ones_after_the_wire(void **state)
{
	SYMTAB sent = vp_symtab_new();
	add(sent, 0xadd, 1, "fun_add");
	vp_symtab_add_generated(sent, 0x1000, 2);
	vp_symtab_add_generated(sent, 0xffffffff81000000, 3);
	vp_symtab_finish(sent);
	SYMTAB t = over_the_wire(sent, 100);
	assert_table(t, "add+1 fun_add, 1000+2 fun_1000, ffffffff81000000+3 fun_ffffffff81000000");
	assert_false(vp_symtab_at(t, 0)->generated);
	assert_true(vp_symtab_at(t, 1)->generated);
	assert_false(t->truncated);
}

static void long_names_with_one_beginning_stay_apart(void **state)
{
	g_autofree char *name = g_strnfill(VP_SYMBOL_NAME_MAX + 10, 'x');
	SYMTAB sent = vp_symtab_new();
	add(sent, 0x10, 1, name);
	add(sent, 0x20, 1, name);
	vp_symtab_finish(sent);
	SYMTAB t = over_the_wire(sent, VP_SYMTAB_MAX_BYTES);
	assert_true(g_str_has_suffix(vp_symtab_name(t, vp_symtab_at(t, 0)), "xxx...10"));
	assert_true(g_str_has_suffix(vp_symtab_name(t, vp_symtab_at(t, 1)), "xxx...20"));
}

static void a_table_holds_its_documented_size_and_says_when_it_is_cut(void **state)
{
	const size_t len = 2000;
	g_autofree char *name = g_strnfill(len, 'x');
	SYMTAB t = vp_symtab_new();
	vp_buffer_room(&t->names, VP_SYMTAB_MAX_BYTES);
	for (uint64_t start = 0; vp_symtab_add(t, start, 1, name, len); start++)
		assert_false(t->truncated);
	assert_true(t->truncated);
	assert_int_equal(vp_symtab_count(t), VP_SYMTAB_MAX_BYTES / (len + 1));

	t->truncated = false;
	vp_symtab_finish(t);
	SYMTAB part = over_the_wire(t, 3 * len);
	assert_int_equal(vp_symtab_count(part), 2);
	assert_true(part->truncated);
}

static void a_damaged_table_is_refused(void **state)
{
	SYMTAB t = vp_symtab_new();
	add(t, 1, 1, "name");
	VP_AUTO_BUFFER wire = { 0 };
	vp_symtab_encode(t, VP_SYMTAB_MAX_BYTES, &wire);
	struct vp_symtab *read = NULL;
	struct vp_error err;
	assert_int_equal(vp_symtab_decode(vp_cursor_over(wire.data, wire.len - 1), &read, &err),
			 -EBADMSG);
	assert_string_equal(err.message, "a symbol table is cut short");
}

static void a_symbol_table_reads_back_as_it_was_written(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *written = vp_symtab_new();
	VP_AUTO(vp_symtab_freep) struct vp_symtab *read = NULL;
	for (int i = 0; i < 2000; i++) {
		g_autofree char *name = g_strdup_printf("f%d", i);
		vp_symtab_add(written, g_rand_int(random) % 100000, g_rand_int(random) % 200, name,
			      strlen(name));
	}
	vp_symtab_finish(written);
	VP_AUTO_BUFFER wire = { 0 };
	vp_symtab_encode(written, VP_SYMTAB_MAX_BYTES, &wire);
	assert_int_equal(vp_symtab_decode(vp_buffer_cursor(&wire), &read, &(struct vp_error){ "" }),
			 0);
	assert_true(vp_symtab_count(read) > 1900);
	for (uint64_t address = 0; address < 100300; address++) {
		const struct vp_symbol *a = vp_symtab_find(written, address),
				       *b = vp_symtab_find(read, address);
		assert_string_equal(a ? vp_symtab_name(written, a) : "",
				    b ? vp_symtab_name(read, b) : "");
	}
}

RUN_TESTS(cmocka_unit_test(a_symbol_table_reads_back_as_it_was_written),
	  cmocka_unit_test(the_innermost_symbol_wins_and_a_second_table_only_fills_gaps),
	  cmocka_unit_test(a_plain_finish_ends_each_symbol_at_the_next),
	  cmocka_unit_test(generated_names_are_told_from_real_ones_after_the_wire),
	  cmocka_unit_test(long_names_with_one_beginning_stay_apart),
	  cmocka_unit_test(a_table_holds_its_documented_size_and_says_when_it_is_cut),
	  cmocka_unit_test(a_damaged_table_is_refused))
