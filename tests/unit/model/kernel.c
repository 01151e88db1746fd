#include "host/model/kernel.h"
#include "common/perf_map.h"
#include "host/symbols/kallsyms.h"
#include "tests/unit/unit.h"

#define CORE "ffffffff81000000 T _text\nffffffff81000000 T start\nffffffff81001000 T _etext\n"
#define MODULE 0xffffffffc0000000

static int parse(const char *text, const struct vp_kernel_part *part, struct vp_snapshot **snapshot,
		 struct vp_error *err)
{
	g_autofree char *copy = g_strdup(text);
	g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(*part));
	g_array_append_vals(parts, part, part != NULL);
	return vp_kallsyms_parse(copy, parts, snapshot, err);
}

static void apply(struct vp_kernel *k, const char *text, const struct vp_kernel_part *part,
		  uint64_t time)
{
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	assert_int_equal(parse(text, part, &snapshot, &(struct vp_error){ "" }), 0);
	vp_kernel_apply(k, snapshot, (struct vp_span){ time, time + 10 });
}

static const char *name_at(const struct vp_kernel *k, uint64_t address, uint64_t time)
{
	const struct vp_region *region = vp_kernel_find(k, address, time);
	return region ? vp_symtab_name(region->symbols, vp_symtab_find(region->symbols, address))
		      : "";
}

static void hidden_addresses_are_explained(void **state)
{
	struct vp_snapshot *snapshot = NULL;
	struct vp_error err;
	assert_int_equal(parse("0000000000000000 T _stext\n", NULL, &snapshot, &err), -EPERM);
	assert_non_null(strstr(err.message, "kernel.kptr_restrict"));
}

static void a_module_is_bounded_by_its_symbols_and_not_its_size(void **state)
{
	struct vp_kernel *k = vp_kernel_new();
	apply(k, CORE "ffffffffc0000000 t a\t[big]\nffffffffc0001000 t b\t[next]\n",
	      &(struct vp_kernel_part){ .name = "big", .start = MODULE, .size = 1 << 20 }, 0);
	assert_string_equal(name_at(k, MODULE + 0xfff, 5), "a");
	assert_string_equal(name_at(k, MODULE + 0x1000, 5), "b");
	assert_string_equal(name_at(k, MODULE + 0x10000, 5), "");
	assert_string_equal(name_at(k, 0xffffffff81000000, 5), "start");
	vp_kernel_free(k);
}

static void a_reused_address_has_no_name_between_the_two_sightings(void **state)
{
	struct vp_kernel *k = vp_kernel_new();
	apply(k, CORE "ffffffffc0000000 t old\t[one]\n", NULL, 100);
	vp_kernel_confirm(k, 200);
	apply(k, "ffffffffc0000000 t new\t[two]\n", NULL, 300);
	assert_string_equal(name_at(k, MODULE, 199), "old");
	assert_string_equal(name_at(k, MODULE, 200), "");
	assert_string_equal(name_at(k, MODULE, 309), "");
	assert_string_equal(name_at(k, MODULE, 310), "new");
	assert_false(vp_region_is_permanent(vp_kernel_find(k, MODULE, 0)));
	vp_kernel_free(k);
}

static void a_module_that_is_reloaded_under_its_name_is_another(void **state)
{
	struct vp_kernel *k = vp_kernel_new();
	apply(k, CORE "ffffffffc0000000 t old\t[one]\n",
	      &(struct vp_kernel_part){ .name = "one", .instance = 1 }, 100);
	apply(k, "ffffffffc0000000 t new\t[one]\n",
	      &(struct vp_kernel_part){ .name = "one", .instance = 2 }, 300);
	assert_string_equal(name_at(k, MODULE, 400), "new");
	vp_kernel_free(k);
}

static void a_32_bit_kernel_is_told_from_its_programs(void **state)
{
	struct vp_kernel *k = vp_kernel_new();
	apply(k,
	      "c1000000 T _text\nc1000100 T work\nc1001000 T _etext\nf8000000 t in_module\t[m]\n",
	      NULL, 0);
	assert_int_equal(vp_kernel_start(k), 0xc0000000);
	assert_string_equal(name_at(k, 0xc1000180, 0), "work");
	vp_kernel_free(k);
}

static void an_address_that_a_jit_reused_has_no_name(void **state)
{
	char text[] = "1000 20 first\n2000 10 Lazy:*kept a.js:1\n1010 20 second\n3000 10 half writ";
	VP_AUTO(vp_symtab_freep) struct vp_symtab *t = vp_perf_map_parse(text);
	assert_int_equal(vp_symtab_count(t), 1);
	assert_string_equal(vp_symtab_name(t, vp_symtab_find_offset(t, 0x2008)),
			    "Lazy:*kept a.js:1");
}

static void pieces_of_text_join_in_any_order(void **state)
{
	struct vp_scratch scratch = { .fd = -1 };
	struct vp_kernel_text *text = vp_kernel_text_new(&scratch);
	vp_kernel_text_add(text, 104, vp_cursor_over("efg", 3));
	vp_kernel_text_add(text, 200, vp_cursor_over("z", 1));
	vp_kernel_text_add(text, 100, vp_cursor_over("ab", 2));
	assert_false(vp_kernel_text_covers(text, (struct vp_span){ 100, 107 }));
	vp_kernel_text_add(text, 102, vp_cursor_over("cde", 3));
	assert_true(vp_kernel_text_covers(text, (struct vp_span){ 100, 107 }));
	assert_int_equal(vp_kernel_text_runs(text)->len, 2);
	VP_AUTO_BUFFER bytes = { 0 };
	vp_kernel_text_read(text, &bytes);
	assert_string_equal(vp_buffer_text(&bytes), "abcdefgz");
	vp_kernel_text_free(text);
	vp_scratch_clear(&scratch);
}

RUN_TESTS(cmocka_unit_test(pieces_of_text_join_in_any_order),
	  cmocka_unit_test(hidden_addresses_are_explained),
	  cmocka_unit_test(a_module_is_bounded_by_its_symbols_and_not_its_size),
	  cmocka_unit_test(a_reused_address_has_no_name_between_the_two_sightings),
	  cmocka_unit_test(a_module_that_is_reloaded_under_its_name_is_another),
	  cmocka_unit_test(a_32_bit_kernel_is_told_from_its_programs),
	  cmocka_unit_test(an_address_that_a_jit_reused_has_no_name))
