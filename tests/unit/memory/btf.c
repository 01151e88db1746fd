#include "tests/unit/made_up_ram.h"
#include "tests/unit/unit.h"

/* Returns the offset, or -1. */
static int offset_in(const struct vp_buffer *bytes, size_t len, const char *path)
{
	g_autofree uint8_t *exact = g_memdup2(bytes->data, len);
	VP_AUTO(vp_btf_freep) struct vp_btf *btf = vp_btf_new(exact, len);
	uint32_t offset;
	return btf && vp_btf_offset(btf, path, &offset) ? (int)offset : -1;
}

static void members_are_found_through_typedefs_and_unnamed_members(void **state)
{
	VP_AUTO_BUFFER types = { 0 };
	VP_AUTO_BUFFER names = { 0 };
	VP_AUTO_BUFFER btf = { 0 };
	vp_buffer_u8(&names, 0);
	const uint32_t others[] = { 0, 1 << 24, 4, 32, /* a typedef: */ 0, 8 << 24, 3 };
	vp_buffer_put(&types, others, sizeof(others));
	put_struct(&types, &names, "inner", "first 0 1 second 4 1");
	put_struct(&types, &names, "outer", "named 16 2 - 64 3");
	put_btf(&types, &names, &btf);
	assert_int_equal(offset_in(&btf, btf.len, "outer.named.second"), 20);
	assert_int_equal(offset_in(&btf, btf.len, "outer.second"), 68);
	assert_int_equal(offset_in(&btf, btf.len, "outer.sec"), -1);
	assert_int_equal(offset_in(&btf, btf.len, "absent.first"), -1);
}

static void a_struct_that_holds_itself_ends_the_search(void **state)
{
	VP_AUTO_BUFFER types = { 0 };
	VP_AUTO_BUFFER names = { 0 };
	VP_AUTO_BUFFER btf = { 0 };
	vp_buffer_u8(&names, 0);
	put_struct(&types, &names, "loop", "- 0 1 - 0 1 - 0 1");
	put_btf(&types, &names, &btf);
	assert_int_equal(offset_in(&btf, btf.len, "loop.member"), -1);
}

static void btf_that_is_cut_short_gives_nothing(void **state)
{
	VP_AUTO_BUFFER btf = { 0 };
	put_kernel_btf(&(struct ram_recipe){ 0 }, &btf);
	assert_int_equal(offset_in(&btf, btf.len, "module.core_kallsyms.strtab"), 104);
	for (size_t len = 0; len < btf.len; len++)
		assert_int_equal(offset_in(&btf, len, "module.core_kallsyms.strtab"), -1);
}

RUN_TESTS(cmocka_unit_test(members_are_found_through_typedefs_and_unnamed_members),
	  cmocka_unit_test(a_struct_that_holds_itself_ends_the_search),
	  cmocka_unit_test(btf_that_is_cut_short_gives_nothing))
