/* A directory stands in for the guest's /proc and /sys. Each byte of its memory is the page's
 * number.
 */
#include "guest-agent/kernel/kcore.h"

#include "host/base/files.h"
#include "tests/unit/unit.h"

#include <elf.h>

#define BASE 0xffffffff81000000
#define PAGES 8

static void put_file(const struct vp_kcore *k, const char *name, const void *data, size_t len)
{
	g_autofree char *path = g_build_filename(k->root, name, NULL);
	assert_int_equal(vp_save_file(path, data, len, &(struct vp_error){ "" }), 0);
}

static void put_memory(const struct vp_kcore *k)
{
	const Elf64_Ehdr header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
						 ELFDATA2LSB, EV_CURRENT },
				    .e_type = ET_CORE,
				    .e_version = EV_CURRENT,
				    .e_phoff = sizeof(header),
				    .e_phentsize = sizeof(Elf64_Phdr),
				    .e_phnum = 1 };
	const Elf64_Phdr load = {
		.p_type = PT_LOAD, .p_offset = 4096, .p_vaddr = BASE, .p_filesz = PAGES * 4096ULL
	};
	VP_AUTO_BUFFER file = { 0 };
	vp_buffer_put(&file, &header, sizeof(header));
	vp_buffer_put(&file, &load, sizeof(load));
	vp_buffer_align(&file, 4096);
	for (size_t i = 0; i < load.p_filesz; i++)
		vp_buffer_u8(&file, i / 4096);
	put_file(k, "proc/kcore", file.data, file.len);
}

static int set_up(void **state)
{
	static const char *const lines[] = {
		"ffffffff81000000 T _text\n",
		"ffffffff81003010 t zram_last\t[zram]\n",
		"ffffffff81004000 d zram_key\t[zram]\n",
		"ffffffff81002000 T zram_first\t[zram]\n",
		"ffffffff81002800 W zram_weak\t[zram]\n",
		"ffffffff81005000 t packed_code\t[packed]\n",
		"ffffffff81005100 r packed_key\t[packed]\n",
		"ffffffff81006000 t loading_code\t[loading]\n",
		"ffffffff81006010 t patch_init\t[patch]\n",
		"ffffffff81007800 t patch_code\t[patch]\n",
		"ffffffff81007000 t bpf_prog_0123456789abcdef\t[bpf]\n",
	};
	struct vp_kcore *k = *state = g_new0(struct vp_kcore, 1);
	k->root = g_dir_make_tmp(NULL, NULL);
	put_memory(k);
	put_file(k, "sys/module/zram/initstate", "live\n", 5);
	put_file(k, "sys/module/packed/initstate", "live\n", 5);
	put_file(k, "sys/module/zram/sections/.init.text", "0xffffffff81006000\n", 19);
	put_file(k, "sys/module/patch/initstate", "live\n", 5);
	put_file(k, "sys/module/patch/sections/.init.text", "0xffffffff81006000\n", 19);
	put_file(k, "sys/module/loading/initstate", "coming\n", 7);
	for (size_t i = 0; i < VP_COUNT(lines); i++)
		vp_kcore_note_line(k, lines[i]);
	vp_kcore_end_snapshot(k, BASE, BASE + 0x1800);
	return 0;
}

static int tear_down(void **state)
{
	struct vp_kcore *k = *state;
	vp_kcore_clear(k);
	vp_remove_tree(k->root);
	g_free((char *)k->root);
	g_free(k);
	return 0;
}

/* Asks for `size` bytes at an offset from BASE, and expects `len` of them. */
static void assert_answer(void **state, uint64_t offset, uint32_t size, uint8_t status, size_t len)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_kcore_answer(*state, &(struct vp_text_request){ BASE + offset, size }, &payload);
	struct vp_cursor c = vp_buffer_cursor(&payload);
	struct vp_text_piece piece;
	assert_true(vp_text_piece_decode(&c, &piece));
	assert_int_equal(piece.status, status);
	assert_int_equal(piece.start, BASE + offset);
	assert_int_equal(piece.bytes.left, len);
	for (size_t i = 0; i < len; i++)
		assert_int_equal(piece.bytes.at[i], (offset + i) / 4096);
}

static void text_is_read_at_its_address(void **state)
{
	assert_answer(state, 0xff0, 0x20, VP_KERNEL_TEXT_OK, 0x20);
	assert_answer(state, 0x2ff0, 0x20, VP_KERNEL_TEXT_OK, 0x20);
}

static void an_answer_ends_where_text_does(void **state)
{
	assert_answer(state, 0, UINT32_MAX, VP_KERNEL_TEXT_OK, 0x1800);
	assert_answer(state, 0x2000, UINT32_MAX, VP_KERNEL_TEXT_OK, 0x2000);
	assert_answer(state, 0x5000, UINT32_MAX, VP_KERNEL_TEXT_OK, 0x100);
}

static void nothing_but_text_is_read(void **state)
{
	static const uint64_t elsewhere[] = { -1ULL, 0x1800, 0x4000, 0x5100, 0x6000, 0x7000 };
	for (size_t i = 0; i < VP_COUNT(elsewhere); i++)
		assert_answer(state, elsewhere[i], 0x100, VP_KERNEL_TEXT_OK, 0);
}

static void a_module_that_was_loaded_again_is_not_read(void **state)
{
	put_file(*state, "sys/module/zram/initstate", "live\n", 5);
	assert_answer(state, 0x2000, 0x100, VP_KERNEL_TEXT_OK, 0);
}

static void a_missing_or_masked_kcore_is_told(void **state)
{
	put_file(*state, "proc/kcore", "", 0);
	assert_answer(state, 0, 0x100, VP_KERNEL_TEXT_NO_KCORE, 0);
	g_autofree char *proc = g_build_filename(((struct vp_kcore *)*state)->root, "proc", NULL);
	vp_remove_tree(proc);
	assert_answer(state, 0, 0x100, VP_KERNEL_TEXT_NO_KCORE, 0);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(text_is_read_at_its_address, set_up, tear_down),
	  cmocka_unit_test_setup_teardown(an_answer_ends_where_text_does, set_up, tear_down),
	  cmocka_unit_test_setup_teardown(nothing_but_text_is_read, set_up, tear_down),
	  cmocka_unit_test_setup_teardown(a_module_that_was_loaded_again_is_not_read, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(a_missing_or_masked_kcore_is_told, set_up, tear_down))
