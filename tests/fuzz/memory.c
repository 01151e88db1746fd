#include "tests/fuzz/fuzz.h"
#include "tests/unit/made_up_arm64.h"
#include "tests/unit/made_up_ram.h"

static void check_lines(struct vp_buffer *text)
{
	for (const char *line = vp_buffer_text(text), *end; *line; line = end + 1) {
		end = memchr(line, '\n', text->len - (size_t)(line - (char *)text->data));
		g_assert(end && end - line > 19 && line[16] == ' ' && line[18] == ' ');
	}
}

static void check_table(const struct vp_kallsyms_table *symbols)
{
	VP_AUTO_BUFFER text = { 0 };
	for (size_t next = 0; vp_kallsyms_table_print(symbols, &next, 1 << 16, &text); text.len = 0)
		check_lines(&text);
}

/* A change is a u8 page among those in use, a u16 offset, a u8 length and that many bytes. One of
 * length 0 ends a round. */
static void change_ram(struct made_up_ram *m, struct vp_cursor *c)
{
	for (;;) {
		uint8_t *page = m->pages->pdata[vp_cursor_u8(c) % m->pages->len];
		size_t offset = vp_cursor_le16(c) % VP_PAGE, len = vp_cursor_u8(c) % 32;
		const uint8_t *bytes = vp_cursor_bytes(c, len);
		if (!bytes || !len)
			return;
		memcpy(page + offset, bytes, MIN(len, VP_PAGE - offset));
	}
}

static void follow(struct made_up_ram *m, struct vp_ram_kernel *kernel, struct vp_cursor *changes)
{
	VP_AUTO(vp_code_set_freep) struct vp_code_set *earlier = NULL;
	struct vp_vital_signs signs;
	for (unsigned round = 0; round < 3 && vp_ram_kernel_check(kernel, &signs); round++) {
		struct vp_code_set *set = vp_ram_kernel_read_code(kernel, earlier);
		VP_EACH(struct vp_loaded_code, code, set->items)
			check_lines(&code->kallsyms);
		vp_code_set_free(earlier);
		earlier = set;
		change_ram(m, changes);
	}
}

/* Building a guest takes far longer than reading it, so each is built once and then mended. */
static struct made_up_ram *sound_guest(uint8_t choice)
{
	static struct {
		struct made_up_ram *m;
		struct vp_buffer pages;
	} guests[128];
	struct vp_buffer *pages = &guests[choice % VP_COUNT(guests)].pages;
	struct made_up_ram *m = guests[choice % VP_COUNT(guests)].m;
	if (!m) {
		m = guests[choice % VP_COUNT(guests)].m = made_up_ram_new((struct ram_recipe){
			.nodes = { 128 * VP_MIB, 128 * VP_MIB },
			.layout = choice % 8 % TABLE_LAYOUTS,
			.five_levels = choice & 8,
			.is_booting = choice & 16,
			.image_at = choice & 32 ? 130 * VP_MIB : 0,
			.heap_at = choice & 64 ? 200 * VP_MIB : 0,
		});
		load_module(m, "first", "one", MODULE_AREA);
		load_module(m, "second", "two", MODULE_AREA + VP_PAGE);
		load_bpf(m, "bpf_prog_1", MODULE_AREA + VP_MIB);
		VP_EACH(const uint8_t, page, m->pages)
			vp_buffer_put(pages, page, VP_PAGE);
	}
	for (guint i = 0; i < m->pages->len; i++)
		memcpy(m->pages->pdata[i], pages->data + i * VP_PAGE, VP_PAGE);
	return m;
}

/* All that differs on arm64 is the search for the image. A change is a u8 page among the root and
 * the tables, a u16 entry, and its new value. */
static void search_damaged_arm64(struct vp_cursor *c)
{
	VP_AUTO(clear_arm64) struct made_up_arm64 m = new_arm64(1024 * VP_MIB);
	boot_arm64(&m, 0);
	for (;;) {
		size_t page = vp_cursor_u8(c) % 12, entry = vp_cursor_le16(c) % 512;
		const uint8_t *value = vp_cursor_bytes(c, sizeof(uint64_t));
		if (!value)
			break;
		memcpy(m.bytes + (page ? TABLES_PAGE + page : ROOT_PAGE) * VP_PAGE +
			       entry * sizeof(uint64_t),
		       value, sizeof(uint64_t));
	}
	VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
	if (find_arm64_image(&m, &image) == 0)
		g_assert(vp_image_is_there(&image));
}

/* Random bytes would never get past the page tables, so the input's first byte chooses a sound
 * guest and the rest damages it. The input also serves as constants and as BTF. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct vp_cursor c = vp_cursor_over(data, size);
	const uint8_t choice = vp_cursor_u8(&c);
	if (choice >= 240) {
		search_damaged_arm64(&c);
		return 0;
	}
	struct made_up_ram *m = sound_guest(choice);
	change_ram(m, &c);
	VP_AUTO(vp_ram_kernel_freep) struct vp_ram_kernel *kernel = NULL;
	VP_AUTO(vp_kallsyms_table_freep) struct vp_kallsyms_table *symbols = NULL;
	struct vp_error err;
	int r = vp_ram_kernel_find(m->ram, "x86_64", &kernel, &symbols, &err);
	g_assert(r == 0 || size > 1);
	if (r == 0) {
		assert_harmless(vp_ram_kernel_info(kernel)->release);
		check_table(symbols);
		follow(m, kernel, &c);
	}

	vp_kallsyms_table_free(vp_kallsyms_table_find(data, size, m->recipe.text, m->recipe.text));
	VP_AUTO(vp_btf_freep) struct vp_btf *btf = vp_btf_new(data, size);
	if (btf)
		vp_btf_offset(btf, "module.mkobj.kobj", &(uint32_t){ 0 });
	return 0;
}
