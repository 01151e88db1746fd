#include "tests/unit/made_up_ram.h"
#include "tests/unit/unit.h"

#define MODULE_LINE "ffffffffc0000000 t work\t[disk]\n"
#define BPF_LINE "ffffffffc0100000 t bpf_prog_1\t[bpf]\n"
#define AUTO_KERNEL VP_AUTO(vp_ram_kernel_freep) struct vp_ram_kernel

static struct vp_ram_kernel *find(const struct made_up_ram *m)
{
	struct vp_ram_kernel *kernel = NULL;
	VP_AUTO(vp_kallsyms_table_freep) struct vp_kallsyms_table *symbols = NULL;
	struct vp_error err;
	if (vp_ram_kernel_find(m->ram, "x86_64", &kernel, &symbols, &err) < 0)
		fail_msg("%s", err.message);
	VP_AUTO_BUFFER text = { 0 };
	vp_kallsyms_table_print(symbols, &(size_t){ 0 }, SIZE_MAX, &text);
	assert_string_equal(vp_buffer_text(&text), m->kallsyms->str);
	return kernel;
}

static void assert_refused(const struct made_up_ram *m, int code, const char *words)
{
	struct vp_ram_kernel *kernel = NULL;
	struct vp_kallsyms_table *symbols = NULL;
	struct vp_error err;
	assert_int_equal(vp_ram_kernel_find(m->ram, "x86_64", &kernel, &symbols, &err), -code);
	assert_non_null(strstr(err.message, words));
}

/* `fault` is NULL if nothing may be left out. */
static void assert_code(struct vp_ram_kernel *kernel, const char *lines, const char *fault)
{
	VP_AUTO(vp_code_set_freep) struct vp_code_set *set = vp_ram_kernel_read_code(kernel, NULL);
	VP_AUTO_BUFFER text = { 0 };
	VP_EACH(const struct vp_loaded_code, code, set->items)
		vp_buffer_put(&text, code->kallsyms.data, code->kallsyms.len);
	assert_string_equal(vp_buffer_text(&text), lines);
	if (fault)
		assert_non_null(strstr(set->fault.message, fault));
	else
		assert_string_equal(set->fault.message, "");
}

/* Returns the module's link. */
static uint64_t load_both(struct made_up_ram *m)
{
	load_bpf(m, "bpf_prog_1", MODULE_AREA + VP_MIB);
	return load_module(m, "disk", "work", MODULE_AREA);
}

static void every_map_of_ram_is_worked_out(void **state)
{
	const struct ram_recipe recipes[] = {
		{ .five_levels = true },
		{ .is_booting = true },
		{ { 6 * GIB }, 2 * GIB, .image_at = 5 * GIB, .heap_at = 7 * GIB },
		{ { 6 * GIB }, 3 * GIB, .image_at = 6 * GIB, .five_levels = true },
		/* The kernel is low, so only its modules can prove the split. */
		{ { 8 * GIB }, 2816 * VP_MIB, .heap_at = 4 * GIB },
		{ { GIB, GIB, GIB, GIB }, 2 * GIB, .image_at = 5 * GIB, .heap_at = GIB },
		{ { 1000 * VP_MIB, 3500 * VP_MIB }, .image_at = 2 * GIB, .heap_at = 5 * GIB },
		{ .dimm_at = 9 * GIB + 128 * VP_MIB, .heap_at = 9 * GIB + 130 * VP_MIB },
	};
	for (size_t i = 0; i < VP_COUNT(recipes); i++) {
		VP_AUTO(made_up_ram_freep) struct made_up_ram *m = made_up_ram_new(recipes[i]);
		load_both(m);
		AUTO_KERNEL *kernel = find(m);
		assert_string_equal(vp_ram_kernel_info(kernel)->release, "9.9-made-up");
		assert_code(kernel, MODULE_LINE BPF_LINE, NULL);
	}
}

static void regions_that_the_host_has_merged_are_told_apart(void **state)
{
	const struct ram_recipe recipes[] = {
		/* Firecracker and Cloud Hypervisor, and an older Firecracker. */
		{ .merged = { 3 * GIB, 5 * GIB }, .heap_at = 8 * GIB },
		{ .merged = { 3 * GIB, 3 * GIB }, .image_at = 5 * GIB, .heap_at = 2 * GIB },
		{ .merged = { 3 * GIB, 9 * VP_MIB }, .heap_at = 4 * GIB },
		{ .merged = { 3328 * VP_MIB, 1673 * VP_MIB },
		  .below_hole = 3328 * VP_MIB,
		  .heap_at = 5 * GIB },
		/* Memory that was added to a small guest, and to a large one. */
		{ .merged = { 1000 * VP_MIB, GIB },
		  .below_hole = 1000 * VP_MIB,
		  .heap_at = 4 * GIB },
		{ .merged = { 3 * GIB, GIB, 6 * GIB }, .image_at = 4 * GIB, .heap_at = 9 * GIB },
		/* Two zones, of which the second or the first goes on above the hole. */
		{ .merged = { GIB, 2 * GIB, 2 * GIB }, .image_at = 2 * GIB, .heap_at = 5 * GIB },
		{ .merged = { 3 * GIB, GIB, 4 * GIB }, .image_at = 7 * GIB, .heap_at = 4 * GIB },
	};
	for (size_t i = 0; i < VP_COUNT(recipes); i++) {
		VP_AUTO(made_up_ram_freep) struct made_up_ram *m = made_up_ram_new(recipes[i]);
		load_both(m);
		AUTO_KERNEL *kernel = find(m);
		assert_code(kernel, MODULE_LINE BPF_LINE, NULL);
	}
}

static void modules_are_named_without_a_table_of_types(void **state)
{
	for (enum module_types types = IN_ST_INFO; types <= IN_ST_SIZE; types++) {
		MADE_UP_RAM(m, .module_types = types);
		load_both(m);
		AUTO_KERNEL *kernel = find(m);
		assert_code(kernel, MODULE_LINE BPF_LINE, NULL);
		assert_null(vp_ram_kernel_info(kernel)->unknown_list);
	}
}

static void a_list_of_an_unknown_layout_is_reported(void **state)
{
	MADE_UP_RAM(m, .without_bpf_ksym = true);
	load_both(m);
	AUTO_KERNEL *kernel = find(m);
	assert_code(kernel, MODULE_LINE, NULL);
	assert_string_equal(vp_ram_kernel_info(kernel)->unknown_list, "bpf_kallsyms");
}

/* Pages that the kernel does not use hold what its programs have left. */
static int read_with_noise(void *context, uint64_t address, void *out, size_t len)
{
	const struct made_up_ram *m = context;
	if (len != VP_PAGE || g_ptr_array_find(m->pages, (void *)(uintptr_t)address, NULL))
		return read_made_up(context, address, out, len);
	uint64_t word = address - (uintptr_t)block_start(m, 0);
	for (size_t at = 0; at < len; at += sizeof(word)) {
		word = (word ^ word >> 29) * 0x9e3779b97f4a7c15 + 1;
		vp_store((uint8_t *)out + at, word, sizeof(word));
	}
	return 0;
}

static void used_nodes_of_odd_sizes_are_placed_within_the_limit(void **state)
{
	MADE_UP_RAM(m, .nodes = { 2250 * VP_MIB, 500 * VP_MIB, 2250 * VP_MIB },
		    .below_hole = 2 * GIB, .image_at = 6 * GIB, .heap_at = 4 * GIB);
	load_both(m);
	vp_ram_free(m->ram);
	m->ram = vp_ram_new(read_with_noise, m);
	vp_ram_set_blocks(m->ram, m->blocks);
	AUTO_KERNEL *kernel = find(m);
	assert_code(kernel, MODULE_LINE BPF_LINE, NULL);
}

static void a_block_is_placed_when_a_module_first_lies_in_it(void **state)
{
	MADE_UP_RAM(m, .dimm_at = 4 * GIB);
	AUTO_KERNEL *kernel = find(m);
	assert_code(kernel, "", NULL);
	m->heap = 4 * GIB + VP_MIB;
	load_both(m);
	assert_code(kernel, MODULE_LINE BPF_LINE, NULL);
}

static void a_kernel_without_btf_or_data_symbols_still_gives_its_core(void **state)
{
	MADE_UP_RAM(a, .without_btf = true);
	MADE_UP_RAM(b, .without_data_symbols = true);
	load_both(a);
	AUTO_KERNEL *first = find(a), *second = find(b);
	assert_code(first, "", NULL);
	assert_non_null(strstr(vp_ram_kernel_info(first)->without_lists.message, "BTF"));
	assert_non_null(strstr(vp_ram_kernel_info(second)->without_lists.message, "KALLSYMS_ALL"));
}

static void ram_without_linux_is_refused(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	poke64(m, TRAMPOLINE, 0);
	assert_refused(m, ENOENT, "no x86_64 Linux kernel");
}

static void tables_that_a_user_puts_into_a_gap_of_the_image_are_not_used(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_6_12);
	struct ram_recipe forged = m->recipe;
	forged.prefix = "planted";
	g_autoptr(GString) text = kallsyms_of(&forged);
	VP_AUTO_BUFFER bytes = { 0 };
	put_tables(text->str, forged.layout, forged.text + AT_GAP, &bytes);
	vp_buffer_string(&bytes, "Linux version 1");
	poke(m, forged.image_at + AT_GAP, bytes.data, bytes.len);
	vp_ram_kernel_free(find(m));
	memset(host_address(m, forged.image_at + AT_CONSTANTS), 0, AT_BTF - AT_CONSTANTS);
	assert_refused(m, ENODATA, "CONFIG_KALLSYMS");
}

/* Builds a whole second kernel, as a user could who knows where its pages are. */
static uint64_t forge_kernel(struct made_up_ram *m)
{
	const struct ram_recipe real = m->recipe;
	g_autoptr(GString) kallsyms = g_steal_pointer(&m->kallsyms);
	m->recipe.image_at = 32 * VP_MIB;
	m->recipe.prefix = "planted";
	boot_kernel(m);
	g_string_assign(m->kallsyms, kallsyms->str);
	m->recipe = real;
	put_trampoline(m, TRAMPOLINE, real.image_at + AT_IMAGE_TABLE);
	return 32 * VP_MIB + AT_IMAGE_TABLE;
}

static void a_forged_kernel_is_ignored_or_means_no_names(void **state)
{
	MADE_UP_RAM(m, .nodes = { GIB, GIB });
	uint64_t table = forge_kernel(m);
	vp_ram_kernel_free(find(m));
	put_trampoline(m, 0x20000, table);
	assert_refused(m, ENOTUNIQ, "two kernels");
	/* Nor does it win while the real one cannot be seen. */
	m->swapped = host_address(m, TRAMPOLINE);
	assert_refused(m, EAGAIN, "swapped out");

	m->swapped = NULL;
	memcpy(host_address(m, GIB), host_address(m, 0), 0x30000);
	poke64(m, 0x20000, 0);
	assert_refused(m, ENOTUNIQ, "two kernels");
}

/* Moves the trampoline from the start of RAM to the pages of a user, at `address`. */
static void plant_trampoline(struct made_up_ram *m, uint64_t address)
{
	memcpy(host_address(m, address), host_address(m, 0), TRAMPOLINE + 5 * VP_PAGE);
	poke64(m, TRAMPOLINE, 0);
}

static void a_kernel_at_the_start_of_a_merged_block_does_not_hide_the_real_one(void **state)
{
	MADE_UP_RAM(m, .merged = { 3 * GIB, GIB });
	plant_trampoline(m, 4 * GIB);
	put_trampoline(m, TRAMPOLINE, m->recipe.image_at + AT_IMAGE_TABLE);
	assert_refused(m, ENOTUNIQ, "two kernels");
}

static void a_kernel_that_is_not_where_the_firmware_is_means_no_names(void **state)
{
	/* The last byte of each makes its sum 0. */
	const struct {
		uint64_t address;
		char bytes[12];
	} tables[] = { { 0xf5a40, "RSD PTR \xe1" },
		       { 0xa0000, "RSD PTR \xe1" },
		       { 0x9fc00, "_MP_\xa5" } };
	for (size_t i = 0; i < VP_COUNT(tables); i++) {
		MADE_UP_RAM(m, .nodes = { GIB, GIB });
		memcpy(host_address(m, GIB + 16 * VP_MIB), host_address(m, 16 * VP_MIB),
		       IMAGE_SIZE);
		memcpy(host_address(m, GIB + 64 * VP_MIB), host_address(m, 64 * VP_MIB), VP_MIB);
		plant_trampoline(m, GIB);
		vp_ram_kernel_free(find(m));
		poke(m, tables[i].address, tables[i].bytes, sizeof(tables[i].bytes));
		assert_refused(m, ENOENT, "runs another system");
	}
}

static void code_where_other_systems_have_theirs_gets_no_names(void **state)
{
	const uint64_t windows = 0xfffff80000400000, linux_i386 = 0xc1000000;
	MADE_UP_RAM(m, .layout = LIKE_4_4);
	load_both(m);
	load_module(m, "planted", "f", windows);
	load_bpf(m, "planted", linux_i386);
	AUTO_KERNEL *kernel = find(m);
	assert_code(kernel, MODULE_LINE BPF_LINE, "planted has code where Linux has none");

	g_string_insert(m->kallsyms, (gssize)strcspn(m->kallsyms->str, "\n") + 1,
			"fffff80000400000 t planted\n");
	VP_AUTO_BUFFER bytes = { 0 };
	put_tables(m->kallsyms->str, LIKE_4_4, m->recipe.text + AT_CONSTANTS, &bytes);
	poke(m, m->recipe.image_at + AT_CONSTANTS, bytes.data, bytes.len);
	assert_refused(m, EBADMSG, "has code where Linux has none");
}

static void pages_that_fit_a_wrong_map_mean_no_names(void **state)
{
	MADE_UP_RAM(m, .nodes = { 6 * GIB }, .below_hole = 2 * GIB);
	AUTO_KERNEL *kernel = find(m);
	m->heap = 4 * GIB;
	load_module(m, "disk", "work", MODULE_AREA);
	/* They would be the real ones if 3 GiB lay below the hole. */
	size_t len = m->heap - 4 * GIB;
	uint8_t *copy = memcpy(host_address(m, 5 * GIB), host_address(m, 4 * GIB), len);
	memcpy(memmem(copy, len, "work", 4), "evil", sizeof("evil"));
	assert_code(kernel, "", "more than one map");
	m->swapped = host_address(m, 4 * GIB);
	assert_code(kernel, "", "swapped out");
	m->swapped = NULL;
	memset(copy, 0, len);
	assert_code(kernel, MODULE_LINE, NULL);
}

static void a_broken_list_costs_only_its_own_names(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	uint64_t link = load_both(m);
	AUTO_KERNEL *kernel = find(m);
	const uint64_t bad_links[] = { link, 0, 0xdead000000000100, allocate(m) + MODULE_LIST };
	for (size_t i = 0; i < VP_COUNT(bad_links); i++) {
		store(m, link, bad_links[i]);
		assert_code(kernel, BPF_LINE, "cannot follow the list 'modules'");
	}
}

static void a_module_with_a_huge_count_is_left_out(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	load_both(m);
	uint64_t module = load_module(m, "huge", "f", MODULE_AREA + VP_PAGE) - MODULE_LIST;
	AUTO_KERNEL *kernel = find(m);
	for (uint64_t count = 3; count <= UINT32_MAX; count = count * 4 + 3) {
		store(m, module + MODULE_CORE_KALLSYMS + 8, count);
		assert_code(kernel, MODULE_LINE BPF_LINE, "cannot read the symbols of huge");
	}
}

static void map_again_and_again(struct made_up_ram *m, uint64_t address, uint64_t size, char byte)
{
	uint64_t page = new_page(m);
	memset(host_address(m, page), byte, VP_PAGE);
	for (uint64_t at = 0; at < size; at += VP_PAGE)
		map_page(m, address + at, page, PTE_DATA);
}

/* Measuring each of these names would take hours. */
static void a_module_whose_names_are_all_endless_ends_at_the_limit(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	const uint64_t count = 1 << 20, length = 32 * VP_MIB;
	const uint64_t strings = MODULE_AREA + VP_MIB, symbols = strings + length;
	map_again_and_again(m, strings, length, 't');
	map_again_and_again(m, symbols, count * sizeof(Elf64_Sym), 0);
	uint64_t first = new_page(m);
	poke64(m, first, length - 1);
	map_page(m, symbols, first, PTE_DATA);
	uint64_t module = load_module(m, "endless", "f", MODULE_AREA) - MODULE_LIST;
	const uint64_t kallsyms[] = { symbols, count, strings, strings };
	poke(m, physical_of(m, module + MODULE_CORE_KALLSYMS), kallsyms, sizeof(kallsyms));
	AUTO_KERNEL *kernel = find(m);
	assert_code(kernel, "", "past the limit of 64 MiB");
}

struct unloader {
	struct made_up_ram *m;
	uint64_t link, tables;
};

/* Unloads the module as its symbols are about to be read, and gives their page to a user. */
static int read_and_unload(void *context, uint64_t address, void *out, size_t len)
{
	struct unloader *u = context;
	if (address == (uintptr_t)host_address(u->m, physical_of(u->m, u->tables))) {
		list_remove(u->m, u->link);
		store_text(u->m, u->tables + 0x201, "evil");
	}
	return read_made_up(u->m, address, out, len);
}

static void a_module_that_goes_while_it_is_read_is_left_out(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	struct unloader u = { m, .link = load_both(m) };
	u.tables = load(m, u.link - MODULE_LIST + MODULE_CORE_KALLSYMS);
	vp_ram_free(m->ram);
	m->ram = vp_ram_new(read_and_unload, &u);
	vp_ram_set_blocks(m->ram, m->blocks);
	AUTO_KERNEL *kernel = find(m);
	assert_code(kernel, BPF_LINE, NULL);
}

static void a_search_through_vast_ram_ends_at_the_limit(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	for (unsigned i = 0; i < 100; i++)
		add_block(m, 8 * GIB + VP_MIB);
	vp_ram_set_blocks(m->ram, m->blocks);
	put_trampoline(m, TRAMPOLINE, 100 * GIB);
	assert_refused(m, E2BIG, "past the limit");
}

static void another_boot_is_noticed_also_without_kaslr(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	const uint64_t text = m->recipe.text;
	store(m, text + AT_BOOT_ID, 0x0123456789abcdef);
	AUTO_KERNEL *kernel = find(m);
	assert_string_equal(vp_ram_kernel_info(kernel)->boot_id,
			    "efcdab89-6745-2301-0000-000000000000");
	struct vp_vital_signs signs;
	const uint64_t places[] = { physical_of(m, text + AT_BOOT_ID),
				    physical_of(m, text + AT_CLOCK),
				    physical_of(m, text + AT_BANNER), TRAMPOLINE + 0x4ff8 };
	for (size_t i = 0; i < VP_COUNT(places); i++) {
		assert_true(vp_ram_kernel_check(kernel, &signs));
		assert_int_equal(signs.uptime, 5 * VP_SECOND);
		uint64_t old = peek64(m, places[i]);
		poke64(m, places[i], 3);
		assert_false(vp_ram_kernel_check(kernel, &signs));
		poke64(m, places[i], old);
	}
}

static void only_code_is_given_as_text(void **state)
{
	for (int is_booting = 0; is_booting <= 1; is_booting++) {
		MADE_UP_RAM(m, .is_booting = is_booting);
		uint64_t link = load_both(m), text = m->recipe.text;
		AUTO_KERNEL *kernel = find(m);
		VP_AUTO_BUFFER bytes = { 0 };
		vp_ram_kernel_read_text(kernel, MODULE_AREA, 4, &bytes);
		assert_string_equal(vp_buffer_text(&bytes), "work");
		vp_ram_kernel_read_text(kernel, text + AT_GAP - 10, 100, &bytes);
		assert_int_equal(bytes.len, 10);
		const uint64_t data[] = { text + AT_BANNER, text + AT_BOOT_ID, link, 0x400000 };
		for (size_t i = 0; i < VP_COUNT(data); i++) {
			vp_ram_kernel_read_text(kernel, data[i], 8, &bytes);
			assert_int_equal(bytes.len, 0);
		}
	}
}

RUN_TESTS(cmocka_unit_test(regions_that_the_host_has_merged_are_told_apart),
	  cmocka_unit_test(modules_are_named_without_a_table_of_types),
	  cmocka_unit_test(a_list_of_an_unknown_layout_is_reported),
	  cmocka_unit_test(a_kernel_at_the_start_of_a_merged_block_does_not_hide_the_real_one),
	  cmocka_unit_test(a_kernel_that_is_not_where_the_firmware_is_means_no_names),
	  cmocka_unit_test(code_where_other_systems_have_theirs_gets_no_names),
	  cmocka_unit_test(only_code_is_given_as_text),
	  cmocka_unit_test(every_map_of_ram_is_worked_out),
	  cmocka_unit_test(used_nodes_of_odd_sizes_are_placed_within_the_limit),
	  cmocka_unit_test(a_block_is_placed_when_a_module_first_lies_in_it),
	  cmocka_unit_test(a_kernel_without_btf_or_data_symbols_still_gives_its_core),
	  cmocka_unit_test(ram_without_linux_is_refused),
	  cmocka_unit_test(tables_that_a_user_puts_into_a_gap_of_the_image_are_not_used),
	  cmocka_unit_test(a_forged_kernel_is_ignored_or_means_no_names),
	  cmocka_unit_test(pages_that_fit_a_wrong_map_mean_no_names),
	  cmocka_unit_test(a_broken_list_costs_only_its_own_names),
	  cmocka_unit_test(a_module_with_a_huge_count_is_left_out),
	  cmocka_unit_test(a_module_whose_names_are_all_endless_ends_at_the_limit),
	  cmocka_unit_test(a_module_that_goes_while_it_is_read_is_left_out),
	  cmocka_unit_test(a_search_through_vast_ram_ends_at_the_limit),
	  cmocka_unit_test(another_boot_is_noticed_also_without_kaslr))
