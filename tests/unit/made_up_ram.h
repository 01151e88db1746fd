/* The RAM of an x86-64 guest with a small kernel, in blocks that this process maps as a VMM would.
 */
#pragma once

#include "host/memory/ram_kernel.h"

#include <elf.h>
#include <sys/mman.h>

#define GIB (1024 * VP_MIB)
#define DIRECT_MAP 0xffff888000000000
#define MODULE_AREA 0xffffffffc0000000
#define TRAMPOLINE 0x98000
#define LAST_ENTRY (VP_PAGE - 8)
#define FUNCTIONS 601
#define PTE_TABLE 0x63
#define PTE_WRITABLE 2ULL
#define PTE_NO_EXECUTE (1ULL << 63)
#define PTE_DATA (PTE_WRITABLE | PTE_NO_EXECUTE)

/* Offsets in the image. The gap has been given back, so its pages may be a user's. */
enum {
	AT_FUNCTIONS = 0x40,
	AT_GAP = 0x10000,
	AT_CONSTANTS = 0x20000,
	AT_BTF = 0x2e000,
	AT_BANNER = 0x2f000,
	AT_TOP_TABLE = 0x30000,
	AT_IMAGE_TABLE = 0x31000,
	AT_MODULES = 0x32000,
	AT_BPF = 0x32010,
	AT_CLOCK = 0x32020,
	AT_BOOT_ID = 0x32030,
	IMAGE_SIZE = 0x33000,
};

/* Offsets in a struct module, and in a struct bpf_ksym. */
enum {
	MODULE_LIST = 8,
	MODULE_NAME = 24,
	MODULE_KALLSYMS = 80,
	MODULE_CORE_KALLSYMS = 88,
	KSYM_NAME = 16,
	KSYM_LIST = 144,
};

enum table_layout {
	LIKE_7_2,  /* addresses last, each from its own place */
	LIKE_6_15, /* last, from a base */
	LIKE_6_12, /* last, from a base or per CPU */
	LIKE_6_1,  /* first, and the names are also listed in order */
	LIKE_5_10, /* first */
	LIKE_4_4,  /* first, absolute, and with wide markers */
	TABLE_LAYOUTS,
};

/* Where a module keeps the letters of its symbols' types. */
enum module_types {
	IN_TYPETAB,
	IN_ST_INFO, /* before Linux 5.0 */
	IN_ST_SIZE, /* in 5.0 and 5.1 */
};

struct ram_recipe {
	uint64_t nodes[4];   /* their sizes; one of 256 MiB by default */
	uint64_t below_hole; /* 3 GiB by default */
	uint64_t dimm_at;    /* of one more block, of 128 MiB */
	uint64_t image_at, heap_at, text;
	enum table_layout layout;
	/* The sizes of regions that lie in one block in falling order, instead of nodes. */
	uint64_t merged[4];
	enum module_types module_types;
	bool without_bpf_ksym;
	bool five_levels, is_booting, without_data_symbols, without_btf;
	const char *prefix; /* of the functions' names */
};

struct made_up_ram {
	struct ram_recipe recipe;
	GArray *blocks;
	GPtrArray *pages;  /* those that were written */
	uint8_t *swapped;  /* a page that cannot be read */
	uint64_t heap;	   /* the next free page */
	GString *kallsyms; /* of the core */
	struct vp_ram *ram;
};

static inline uint8_t *block_start(const struct made_up_ram *m, size_t index)
{
	return (uint8_t *)(uintptr_t)g_array_index(m->blocks, struct vp_ram_block, index).address;
}

static inline uint8_t *host_address(const struct made_up_ram *m, uint64_t physical)
{
	const struct ram_recipe *r = &m->recipe;
	if (r->dimm_at && physical >= r->dimm_at)
		return block_start(m, m->blocks->len - 1) + (physical - r->dimm_at);
	uint64_t offset = physical < 4 * GIB ? physical : physical - 4 * GIB + r->below_hole;
	for (uint64_t i = 0, end = r->nodes[0]; r->merged[0]; offset -= r->merged[i++]) {
		g_assert(i < VP_COUNT(r->merged));
		end -= r->merged[i];
		if (offset < r->merged[i])
			return block_start(m, 0) + end + offset;
	}
	size_t node = 0;
	for (; offset >= r->nodes[node]; node++) {
		g_assert(node + 1 < VP_COUNT(r->nodes));
		offset -= r->nodes[node];
	}
	return block_start(m, node) + offset;
}

static inline void poke(struct made_up_ram *m, uint64_t physical, const void *data, size_t len)
{
	memcpy(host_address(m, physical), data, len);
	for (uint64_t page = physical & -VP_PAGE; page < physical + len; page += VP_PAGE)
		if (!g_ptr_array_find(m->pages, host_address(m, page), NULL))
			g_ptr_array_add(m->pages, host_address(m, page));
}

static inline void poke64(struct made_up_ram *m, uint64_t physical, uint64_t value)
{
	poke(m, physical, &value, sizeof(value));
}

static inline uint64_t peek64(const struct made_up_ram *m, uint64_t physical)
{
	return vp_load64(host_address(m, physical));
}

static inline uint64_t new_page(struct made_up_ram *m)
{
	static const uint8_t zeros[VP_PAGE];
	poke(m, m->heap, zeros, sizeof(zeros));
	m->heap += VP_PAGE;
	return m->heap - VP_PAGE;
}

static inline void map_page(struct made_up_ram *m, uint64_t address, uint64_t physical,
			    uint64_t flags)
{
	uint64_t table = m->recipe.image_at + AT_TOP_TABLE;
	for (unsigned level = m->recipe.five_levels ? 4 : 3; level; level--) {
		uint64_t entry = table + (address >> (12 + 9 * level) & 511) * 8;
		if (!peek64(m, entry))
			poke64(m, entry, new_page(m) | PTE_TABLE);
		table = peek64(m, entry) & -VP_PAGE;
	}
	poke64(m, table + (address >> 12 & 511) * 8, physical | flags | 1);
}

/* Returns the physical address of an address in the image or the direct map. */
static inline uint64_t physical_of(const struct made_up_ram *m, uint64_t address)
{
	return address >= m->recipe.text ? address - m->recipe.text + m->recipe.image_at
					 : address - DIRECT_MAP;
}

static inline uint64_t allocate(struct made_up_ram *m)
{
	uint64_t page = new_page(m);
	map_page(m, DIRECT_MAP + page, page, PTE_DATA);
	return DIRECT_MAP + page;
}

static inline void store(struct made_up_ram *m, uint64_t address, uint64_t value)
{
	poke64(m, physical_of(m, address), value);
}

static inline uint64_t load(const struct made_up_ram *m, uint64_t address)
{
	return peek64(m, physical_of(m, address));
}

static inline void store_text(struct made_up_ram *m, uint64_t address, const char *text)
{
	poke(m, physical_of(m, address), text, strlen(text) + 1);
}

static inline void list_add(struct made_up_ram *m, uint64_t head, uint64_t link)
{
	uint64_t next = load(m, head);
	store(m, link, next);
	store(m, link + 8, head);
	store(m, head, link);
	store(m, next + 8, link);
}

static inline void list_remove(struct made_up_ram *m, uint64_t link)
{
	store(m, load(m, link + 8), load(m, link));
	store(m, load(m, link) + 8, load(m, link + 8));
}

/* Loads a module with one function of 64 bytes at `code`. Returns its link in the list. */
static inline uint64_t load_module(struct made_up_ram *m, const char *name, const char *function,
				   uint64_t code)
{
	uint64_t module = allocate(m), tables = allocate(m), at = module + MODULE_CORE_KALLSYMS;
	const enum module_types types = m->recipe.module_types;
	const Elf64_Sym symbols[] = { { 0 },
				      { .st_name = 1,
					.st_info = types == IN_ST_INFO ? 't' : STT_FUNC,
					.st_value = code,
					.st_size = types == IN_ST_SIZE ? 't' : 64 } };
	poke(m, physical_of(m, tables), symbols, sizeof(symbols));
	store_text(m, tables + 0x100, types == IN_TYPETAB ? "Ut" : "");
	store_text(m, tables + 0x201, function);
	store_text(m, module + MODULE_NAME, name);
	store(m, module + MODULE_KALLSYMS, at);
	const uint64_t kallsyms[] = { tables, VP_COUNT(symbols), tables + 0x200, tables + 0x100 };
	poke(m, physical_of(m, at), kallsyms, sizeof(kallsyms));
	uint64_t text = new_page(m);
	poke(m, text, function, strlen(function));
	map_page(m, code, text, 0);
	list_add(m, m->recipe.text + AT_MODULES, module + MODULE_LIST);
	return module + MODULE_LIST;
}

/* Loads a BPF program of 64 bytes. Returns its link in the list. */
static inline uint64_t load_bpf(struct made_up_ram *m, const char *name, uint64_t code)
{
	uint64_t symbol = allocate(m);
	store(m, symbol, code);
	store(m, symbol + 8, code + 64);
	store_text(m, symbol + KSYM_NAME, name);
	list_add(m, m->recipe.text + AT_BPF, symbol + KSYM_LIST);
	return symbol + KSYM_LIST;
}

/* `members` is "name offset type", again and again. The name "-" is none. */
static inline void put_struct(struct vp_buffer *types, struct vp_buffer *names, const char *name,
			      const char *members)
{
	g_auto(GStrv) words = g_strsplit(members, " ", 0);
	vp_buffer_le32(types, names->len);
	vp_buffer_string(names, name);
	vp_buffer_le32(types, 4U << 24 | g_strv_length(words) / 3);
	vp_buffer_le32(types, 256);
	for (char **word = words; *word; word += 3) {
		vp_buffer_le32(types, word[0][0] == '-' ? 0 : names->len);
		vp_buffer_string(names, word[0]);
		vp_buffer_le32(types, g_ascii_strtoull(word[2], NULL, 10));
		vp_buffer_le32(types, 8 * g_ascii_strtoull(word[1], NULL, 10));
	}
}

static inline void put_btf(const struct vp_buffer *types, const struct vp_buffer *names,
			   struct vp_buffer *out)
{
	const uint32_t header[] = { 0x1eb9f, 24, 0, types->len, types->len, names->len };
	vp_buffer_put(out, header, sizeof(header));
	vp_buffer_put(out, types->data, types->len);
	vp_buffer_put(out, names->data, names->len);
}

static inline void put_kernel_btf(const struct ram_recipe *r, struct vp_buffer *out)
{
	VP_AUTO_BUFFER types = { 0 };
	VP_AUTO_BUFFER names = { 0 };
	vp_buffer_u8(&names, 0);
	put_struct(&types, &names, "any", "");
	put_struct(&types, &names, "mod_kallsyms",
		   r->module_types == IN_TYPETAB
			   ? "symtab 0 1 num_symtab 8 1 strtab 16 1 typetab 24 1"
			   : "symtab 0 1 num_symtab 8 1 strtab 16 1");
	put_struct(&types, &names, "module",
		   "state 0 1 list 8 1 name 24 1 kallsyms 80 1 core_kallsyms 88 2");
	if (!r->without_bpf_ksym)
		put_struct(&types, &names, "bpf_ksym", "start 0 1 end 8 1 name 16 1 lnode 144 1");
	put_btf(&types, &names, out);
}

static inline void put_addresses(const GArray *addresses, enum table_layout layout, uint64_t at,
				 struct vp_buffer *out)
{
	const uint64_t *all = (void *)addresses->data, base = all[0] ? all[0] : all[1];
	for (guint i = 0; i < addresses->len; i++)
		vp_buffer_uint(out,
			       layout == LIKE_4_4    ? all[i]
			       : layout == LIKE_7_2  ? all[i] - (at + out->len)
			       : layout == LIKE_6_15 ? all[i] - base
			       : all[i] >= base	     ? base - 1 - all[i]
						     : all[i],
			       layout == LIKE_4_4 ? 8 : 4);
	vp_buffer_align(out, 8);
	if (layout != LIKE_4_4 && layout != LIKE_7_2)
		vp_buffer_le64(out, base);
}

/* Compiles the text of a kallsyms into tables that will lie at `at`. Token 1 is "fn". */
static inline void put_tables(const char *kallsyms, enum table_layout layout, uint64_t at,
			      struct vp_buffer *out)
{
	g_auto(GStrv) lines = g_strsplit(kallsyms, "\n", 0);
	g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	VP_AUTO_BUFFER names = { 0 };
	VP_AUTO_BUFFER markers = { 0 };
	for (char **line = lines; **line; line++) {
		if (addresses->len % 256 == 0)
			vp_buffer_uint(&markers, names.len, layout == LIKE_4_4 ? 8 : 4);
		uint64_t address = g_ascii_strtoull(*line, NULL, 16);
		g_array_append_val(addresses, address);
		(*line)[18] = (*line)[17];
		g_autoptr(GString) name = g_string_new(*line + 18);
		g_string_replace(name, "fn", "\1", 0);
		vp_buffer_varint(&names, name->len);
		vp_buffer_put(&names, name->str, name->len);
	}
	const size_t alignment = layout == LIKE_7_2 ? 4 : 8;
	if (layout >= LIKE_6_1)
		put_addresses(addresses, layout, at, out);
	vp_buffer_uint(out, addresses->len, alignment);
	vp_buffer_put(out, names.data, names.len);
	vp_buffer_align(out, alignment);
	vp_buffer_put(out, markers.data, markers.len);
	vp_buffer_align(out, alignment);
	vp_buffer_zeros(out, layout == LIKE_6_1 ? 3 * addresses->len : 0);
	vp_buffer_align(out, alignment);
	uint16_t index[256];
	for (size_t i = 0, start = out->len; i < VP_COUNT(index); i++) {
		index[i] = (uint16_t)(out->len - start);
		vp_buffer_string(out, i > 1 ? (char[]){ (char)i, 0 } : "fn");
	}
	vp_buffer_align(out, alignment);
	vp_buffer_put(out, index, sizeof(index));
	if (layout < LIKE_6_1)
		put_addresses(addresses, layout, at, out);
}

/* Returns a kallsyms whose functions are 32 bytes each. The last has a name of over 127 tokens. */
static inline GString *kallsyms_of(const struct ram_recipe *r)
{
	static const struct {
		unsigned at;
		const char *name;
	} data[] = {
		{ AT_BTF, "R __start_BTF" },	    { AT_BANNER, "R __stop_BTF" },
		{ AT_TOP_TABLE, "D init_top_pgt" }, { AT_MODULES, "d modules" },
		{ AT_BPF, "d bpf_kallsyms" },	    { AT_CLOCK, "B tick_next_period" },
		{ AT_BOOT_ID, "b sysctl_bootid" },
	};
	GString *text = g_string_new(r->layout >= LIKE_6_12 ? "0000000000000000 A per_cpu\n" : "");
	g_string_append_printf(text, "%" PRIx64 " T _text\n", r->text);
	for (uint64_t i = 0; i < FUNCTIONS; i++)
		g_string_append_printf(text, "%" PRIx64 " t %s%0*" PRIu64 "\n",
				       r->text + AT_FUNCTIONS + 32 * i, r->prefix,
				       i + 1 < FUNCTIONS ? 1 : 200, i);
	g_string_append_printf(text, "%" PRIx64 " T _etext\n", r->text + AT_GAP);
	for (size_t i = r->without_btf ? 2 : 0; i < VP_COUNT(data) && !r->without_data_symbols; i++)
		g_string_append_printf(text, "%" PRIx64 " %s\n", r->text + data[i].at,
				       data[i].name);
	return text;
}

static inline void put_trampoline(struct made_up_ram *m, uint32_t at, uint64_t image_table)
{
	const uint32_t header[] = { at + 0x1000, at + 0x2200, at + 0x1000, at + 0x3000,
				    at + 0x4000 };
	poke(m, at, header, sizeof(header));
	poke64(m, at + 0x4000 + LAST_ENTRY, image_table | PTE_TABLE);
}

/* Puts a kernel where the recipe says, and leaves the rest of RAM as it is. */
static inline void boot_kernel(struct made_up_ram *m)
{
	const struct ram_recipe *r = &m->recipe;
	memset(host_address(m, r->image_at), 0, IMAGE_SIZE);
	poke64(m, r->image_at + AT_TOP_TABLE + LAST_ENTRY,
	       (r->image_at + AT_IMAGE_TABLE) | PTE_TABLE);
	for (uint64_t at = 0; at < IMAGE_SIZE; at += VP_PAGE)
		map_page(m, r->text + at, r->image_at + at,
			 r->is_booting				   ? PTE_WRITABLE
			 : at < AT_GAP				   ? 0
			 : at >= AT_CONSTANTS && at < AT_TOP_TABLE ? PTE_NO_EXECUTE
								   : PTE_DATA);
	if (m->kallsyms)
		g_string_free(m->kallsyms, TRUE);
	m->kallsyms = kallsyms_of(r);
	VP_AUTO_BUFFER bytes = { 0 };
	put_tables(m->kallsyms->str, r->layout, r->text + AT_CONSTANTS, &bytes);
	poke(m, r->image_at + AT_CONSTANTS, bytes.data, bytes.len);
	bytes.len = 0;
	put_kernel_btf(r, &bytes);
	poke(m, r->image_at + AT_BTF, bytes.data, bytes.len);
	store_text(m, r->text + AT_BANNER, "Linux version 9.9-made-up (nobody) #1");
	for (uint64_t at = AT_MODULES; at < AT_CLOCK; at += 8)
		store(m, r->text + at, r->text + (at & -16ULL));
	store(m, r->text + AT_CLOCK, 5 * VP_SECOND);
	put_trampoline(m, TRAMPOLINE, r->image_at + AT_IMAGE_TABLE);
}

static inline int read_made_up(void *context, uint64_t address, void *out, size_t len)
{
	const struct made_up_ram *m = context;
	if ((uintptr_t)m->swapped + VP_PAGE > address && (uintptr_t)m->swapped < address + len)
		return -EAGAIN;
	bool is_inside = false;
	for (guint i = 0; i < m->blocks->len; i++) {
		struct vp_ram_block block = g_array_index(m->blocks, struct vp_ram_block, i);
		is_inside |=
			address >= block.address && address + len <= block.address + block.size;
	}
	g_assert(is_inside);
	memcpy(out, (void *)(uintptr_t)address, len);
	return 0;
}

/* A page without access on each side keeps the block a mapping of its own. */
static inline void add_block(struct made_up_ram *m, uint64_t size)
{
	uint8_t *start = mmap(NULL, size + 2 * VP_PAGE, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	g_assert(start != MAP_FAILED &&
		 mprotect(start + VP_PAGE, size, PROT_READ | PROT_WRITE) == 0);
	madvise(start + VP_PAGE, size, MADV_NOHUGEPAGE);
	const struct vp_ram_block block = { (uintptr_t)start + VP_PAGE, size, m->recipe.merged[0] };
	g_array_append_val(m->blocks, block);
}

static inline struct made_up_ram *made_up_ram_new(struct ram_recipe r)
{
	for (size_t i = 0; i < VP_COUNT(r.merged); i++)
		r.nodes[0] += r.merged[i];
	r.nodes[0] = r.nodes[0] ? r.nodes[0] : 256 * VP_MIB;
	r.below_hole = r.below_hole ? r.below_hole : 3 * GIB;
	r.image_at = r.image_at ? r.image_at : 16 * VP_MIB;
	r.heap_at = r.heap_at ? r.heap_at : 64 * VP_MIB;
	r.text = r.text ? r.text : 0xffffffff8a200000;
	r.prefix = r.prefix ? r.prefix : "fn";
	struct made_up_ram *m = g_new(struct made_up_ram, 1);
	*m = (struct made_up_ram){ r, g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block)),
				   g_ptr_array_new(), .heap = r.heap_at };
	for (size_t i = 0; i < VP_COUNT(r.nodes) && r.nodes[i]; i++)
		add_block(m, r.nodes[i]);
	if (r.dimm_at)
		add_block(m, 128 * VP_MIB);
	m->ram = vp_ram_new(read_made_up, m);
	/* The reader must not depend on their order. */
	g_autoptr(GArray) reversed = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block));
	for (guint i = 0; i < m->blocks->len; i++)
		g_array_prepend_vals(reversed, &g_array_index(m->blocks, struct vp_ram_block, i),
				     1);
	vp_ram_set_blocks(m->ram, reversed);
	boot_kernel(m);
	return m;
}

static inline void made_up_ram_free(struct made_up_ram *m)
{
	for (guint i = 0; i < m->blocks->len; i++)
		munmap(block_start(m, i) - VP_PAGE,
		       g_array_index(m->blocks, struct vp_ram_block, i).size + 2 * VP_PAGE);
	g_array_unref(m->blocks);
	g_ptr_array_unref(m->pages);
	g_string_free(m->kallsyms, TRUE);
	vp_ram_free(m->ram);
	g_free(m);
}
VP_DEFINE_FREEP(made_up_ram)

#define MADE_UP_RAM(m, ...)        \
	VP_AUTO(made_up_ram_freep) \
	struct made_up_ram *m = made_up_ram_new((struct ram_recipe){ __VA_ARGS__ })
