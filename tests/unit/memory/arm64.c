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

/* Maps one page, in tables that are taken from `m->next_table` on. */
static void map_in_form(struct made_up_arm64 *m, const unsigned form[2], uint64_t table,
			uint64_t address, uint64_t leaf)
{
	const unsigned step = form[0] - 3;
	address %= 1ULL << form[1];
	for (unsigned shift = form[0] + (form[1] - form[0] - 1) / step * step;; shift -= step) {
		uint64_t *entry = (uint64_t *)(void *)(m->bytes + (table - m->start)) +
				  (address >> shift) % (1U << step);
		if (shift == form[0]) {
			*entry = leaf;
			return;
		}
		*entry = *entry ? *entry : (m->next_table += 1U << form[0]) | ARM64_TABLE;
		table = *entry & -VP_PAGE;
	}
}

/* `form` has the bits of a page and of an address. The image has a page of text, the root, and all
 * further tables. */
static void boot_in_form(struct made_up_arm64 *m, const unsigned form[2], uint64_t offset,
			 uint64_t text)
{
	const uint64_t page = 1U << form[0], start = m->start + offset, root = start + page;
	m->next_table = root;
	map_in_form(m, form, root, ARM64_FIXMAP & -page, start | ARM64_CODE);
	for (uint64_t at = 0; at < 16 * page; at += page)
		map_in_form(m, form, root, text + at,
			    (start + at) | (at ? ARM64_DATA : ARM64_CODE));
}

static void a_kernel_that_cannot_be_read_is_not_replaced_by_a_forged_one(void **state)
{
	const unsigned forms[][2] = { { 12, 52 }, { 14, 36 }, { 14, 47 }, { 14, 48 },
				      { 14, 52 }, { 16, 42 }, { 16, 48 }, { 16, 52 } };
	for (size_t i = 0; i < VP_COUNT(forms); i++) {
		VP_AUTO(clear_arm64) struct made_up_arm64 m = new_arm64(1ULL << 30);
		VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
		boot_arm64(&m, 2 * VP_MIB);
		boot_in_form(&m, forms[i], 16 * VP_MIB,
			     -(1ULL << (MIN(forms[i][1], 47) - 1)) + (2ULL << 30));
		struct vp_error err;
		assert_int_equal(vp_image_find(m.ram, &vp_arm64_memory, &image, &err), -ENOTUNIQ);
		assert_non_null(strstr(err.message, "cannot be read"));
	}
}

static void a_table_within_the_image_is_no_second_kernel(void **state)
{
	const uint64_t text = 0xffffa07fc0000000;
	VP_AUTO(clear_arm64) struct made_up_arm64 m = new_arm64(1ULL << 30);
	VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
	boot_in_form(&m, (unsigned[]){ 12, 48 }, 2 * VP_MIB, text);
	assert_int_equal(find_arm64_image(&m, &image), 0);
	assert_int_equal(image.start, text);
}

struct window {
	const struct made_up_arm64 *m;
	uint64_t address; /* in the VMM, where nothing else is resident */
};

static int read_window(void *context, uint64_t address, void *out, size_t len)
{
	const struct window *w = context;
	return address - w->address < ARM64_RAM
		       ? read_arm64(w->m->bytes, address - w->address, out, len)
		       : -EFAULT;
}

static void the_image_is_found_in_either_of_two_merged_regions(void **state)
{
	const uint64_t block = 1ULL << 40, high = 64 * VP_MIB, low = 3008 * VP_MIB;
	for (int is_high = 0; is_high <= 1; is_high++) {
		VP_AUTO(clear_arm64)
		struct made_up_arm64 m = new_arm64((is_high ? 4ULL : 1ULL) << 30);
		VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
		boot_arm64(&m, 2 * VP_MIB);
		struct window window = { &m, is_high ? block : block + high };
		vp_ram_free(m.ram);
		m.ram = vp_ram_new(read_window, &window);
		g_autoptr(GArray) blocks = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block));
		g_array_append_vals(blocks, &((struct vp_ram_block){ block, high + low, true }), 1);
		vp_ram_set_blocks(m.ram, blocks);
		assert_int_equal(find_arm64_image(&m, &image), 0);
		assert_int_equal(image.physical_start, m.start + 2 * VP_MIB);
	}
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

RUN_TESTS(cmocka_unit_test(a_kernel_that_cannot_be_read_is_not_replaced_by_a_forged_one),
	  cmocka_unit_test(a_table_within_the_image_is_no_second_kernel),
	  cmocka_unit_test(the_image_is_found_in_either_of_two_merged_regions),
	  cmocka_unit_test(the_image_is_found_under_each_vmm),
	  cmocka_unit_test(a_second_kernel_leaves_the_guest_unnamed),
	  cmocka_unit_test(a_kernel_that_comes_beside_a_dead_one_is_noticed),
	  cmocka_unit_test(a_search_that_is_ended_proves_nothing),
	  cmocka_unit_test(damaged_tables_never_give_another_place))
