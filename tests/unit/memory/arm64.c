/* An arm64 kernel's image is found by its page tables, and a forged one is never taken for it. */
#include "tests/unit/made_up_arm64.h"
#include "tests/unit/unit.h"

static void the_image_is_found_under_each_vmm(void **state)
{
	for (uint64_t gib = 1; gib <= 2; gib++) {
		VP_AUTO(clear_arm64) struct made_up_arm64 m = new_arm64(gib << 30);
		VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
		uint64_t root = boot_arm64(&m, 2 * VP_MIB);
		assert_int_equal(find_arm64_image(&m, &image), 0);
		assert_int_equal(image.start, ARM64_TEXT);
		assert_int_equal(image.physical_start, m.start + 2 * VP_MIB);
		const struct vp_span first = g_array_index(image.constants, struct vp_span, 0);
		assert_int_equal(first.from, ARM64_TEXT + CONSTANTS_PAGE * VP_PAGE);
		assert_int_equal(first.until, ARM64_TEXT + (ROOT_PAGE + 1) * VP_PAGE);
		assert_true(vp_image_is_there(&image));
		memset(m.bytes + (root - m.start), 0, VP_PAGE);
		assert_false(vp_image_is_there(&image));
	}
}

static void a_second_kernel_leaves_the_guest_unnamed(void **state)
{
	VP_AUTO(clear_arm64) struct made_up_arm64 m = new_arm64(1ULL << 30);
	VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
	boot_arm64(&m, 2 * VP_MIB);
	boot_arm64(&m, 16 * VP_MIB);
	assert_int_equal(find_arm64_image(&m, &image), -ENOTUNIQ);
}

static void a_kernel_that_comes_beside_a_dead_one_is_noticed(void **state)
{
	VP_AUTO(clear_arm64) struct made_up_arm64 m = new_arm64(1ULL << 30);
	VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
	boot_arm64(&m, 2 * VP_MIB);
	assert_int_equal(find_arm64_image(&m, &image), 0);
	assert_int_equal(vp_image_check_alone(&image), 0);
	boot_arm64(&m, 16 * VP_MIB);
	assert_true(vp_image_is_there(&image));
	assert_int_equal(vp_image_check_alone(&image), -ENOTUNIQ);
}

static bool ends_after_the_kernel(void *context, uint64_t done, uint64_t total)
{
	return done < total / 2;
}

static void a_search_that_is_ended_proves_nothing(void **state)
{
	VP_AUTO(clear_arm64) struct made_up_arm64 m = new_arm64(1ULL << 30);
	VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
	boot_arm64(&m, 2 * VP_MIB);
	assert_int_equal(find_arm64_image(&m, &image), 0);
	vp_ram_set_progress(m.ram, ends_after_the_kernel, NULL);
	assert_int_equal(vp_image_check_alone(&image), -ECANCELED);
	assert_true(vp_image_is_there(&image));
}

static void damaged_tables_never_give_another_place(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (unsigned round = 0; round < 40; round++) {
		VP_AUTO(clear_arm64) struct made_up_arm64 m = new_arm64(1ULL << 30);
		VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
		uint64_t root = boot_arm64(&m, 0),
			 *entries = (void *)(m.bytes + TABLES_PAGE * VP_PAGE);
		for (unsigned i = 0; i < 20 * round; i++)
			entries[g_rand_int_range(random, 0, 10 * 512)] = root | ARM64_TABLE;
		assert_true(find_arm64_image(&m, &image) < 0 ||
			    image.start - image.physical_start == ARM64_TEXT - m.start);
	}
}

RUN_TESTS(cmocka_unit_test(the_image_is_found_under_each_vmm),
	  cmocka_unit_test(a_second_kernel_leaves_the_guest_unnamed),
	  cmocka_unit_test(a_kernel_that_comes_beside_a_dead_one_is_noticed),
	  cmocka_unit_test(a_search_that_is_ended_proves_nothing),
	  cmocka_unit_test(damaged_tables_never_give_another_place))
