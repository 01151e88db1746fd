/* Finds Linux on arm64 through its top page table, and walks the tables of 4 KiB pages.
 *
 * Nothing lies at a fixed place, so every page is tested. swapper_pg_dir is among the kernel's
 * constants. One of its last entries leads to the fixmap's table in the kernel's data, and it maps
 * both of them at the same distance.
 *
 * The search knows every form of page tables that Linux has, also those whose kernels cannot be
 * read. If it missed the real kernel, it would take one that a user has forged for the only one. */
#include "host/memory/arch.h"

#define LAST_ENTRIES 16
#define VALID 1ULL
#define TABLE 2ULL
#define READ_ONLY 0x80ULL
#define WRITABLE_WHEN_DIRTY (1ULL << 51)
#define NO_EXECUTE (1ULL << 53)
#define ADDRESS 0x0000fffffffff000ULL
/* An entry that maps a page has attributes here, and one of a process forbids the kernel to run. */
#define TABLE_FLAGS_MASK (0x3ffULL | 1ULL << 59)
#define GIB_LEVEL 3
#define MIN_LEVELS 3
#define MAX_LEVELS 4
#define PAGE_BITS 12U
#define LARGEST_PAGE (16 * VP_PAGE)
#define REPORT_EVERY (16 * VP_MIB)
/* QEMU and Cloud Hypervisor let RAM begin at the first, and Firecracker and crosvm at the second.
 */
#define LOW_START (1024 * VP_MIB)
#define HIGH_START (2048 * VP_MIB)
/* Cloud Hypervisor leaves out the last 64 MiB below 4 GiB. */
#define HOLE_END (4096 * VP_MIB)
#define HOLE_START (HOLE_END - 64 * VP_MIB)

/* A form of page tables. */
struct form {
	unsigned page_bits, address_bits;
};

/* CONFIG_ARM64_PAGE_SHIFT and CONFIG_ARM64_VA_BITS, in each pair that Linux allows. */
static const struct form forms[] = { { 12, 39 }, { 12, 48 }, { 12, 52 }, { 14, 36 }, { 14, 47 },
				     { 14, 48 }, { 14, 52 }, { 16, 42 }, { 16, 48 }, { 16, 52 } };

struct tables {
	struct vp_ram *ram;
	uint64_t root;
	struct form form;
};

static void list_origins(struct vp_ram_block block, GArray *origins)
{
	const uint64_t above_hole = vp_sub_sat(block.size, HOLE_START - LOW_START);
	const struct vp_ram_origin known[] = {
		{ block.address, .start = LOW_START },
		{ block.address, .start = HIGH_START },
		{ block.address + above_hole, LOW_START, .rest_start = HOLE_END },
	};
	g_array_append_vals(origins, known, block.may_be_merged && above_hole ? 3 : 2);
}

static bool leads_to_table(uint64_t entry)
{
	return (entry & TABLE_FLAGS_MASK) == (VALID | TABLE);
}

static bool is_leaf(uint64_t entry, unsigned level)
{
	return entry & VALID &&
	       (level == 1 ? entry & TABLE : !(entry & TABLE) && level <= GIB_LEVEL);
}

/* Returns how many bits of an address lie within an entry of that level. */
static unsigned bits_at(struct form form, unsigned level)
{
	return form.page_bits + (form.page_bits - 3) * (level - 1);
}

static unsigned levels_of(struct form form)
{
	return (form.address_bits - form.page_bits - 1) / (form.page_bits - 3) + 1;
}

/* Returns the offset of an address's entry in a table of that level. */
static uint64_t entry_offset(struct form form, unsigned level, uint64_t address)
{
	const unsigned above = MIN(bits_at(form, level + 1), form.address_bits);
	return (address % (1ULL << above) >> bits_at(form, level)) * sizeof(uint64_t);
}

static bool walk(const struct tables *t, uint64_t address, struct vp_page *page)
{
	*page = (struct vp_page){ 0 };
	if (~address >> t->form.address_bits)
		return false;
	uint64_t table = t->root, entry;
	for (unsigned level = levels_of(t->form); level; level--) {
		page->size = 1ULL << bits_at(t->form, level);
		if (!vp_ram_read_entry(t->ram, table + entry_offset(t->form, level, address),
				       &entry))
			return false;
		if (!(entry & VALID))
			return true;
		table = entry & ADDRESS;
		if (is_leaf(entry, level)) {
			page->physical = table + address % page->size;
			page->is_present = true;
			page->is_writable = !(entry & READ_ONLY) || entry & WRITABLE_WHEN_DIRTY;
			page->is_executable = !(entry & NO_EXECUTE);
			/* This check rejects most tables of another form. */
			return table % page->size == 0;
		}
		if (!leads_to_table(entry))
			return false;
	}
	return false;
}

static bool translate(struct vp_ram *ram, struct vp_paging paging, uint64_t address,
		      struct vp_page *page)
{
	const struct form form = { PAGE_BITS, PAGE_BITS + 9 * paging.levels };
	return walk(&(struct tables){ ram, paging.root, form }, address, page);
}

/* Returns the lowest address at which the tables map their own root, if as data, or 0. The lower
 * half of the kernel's addresses is passed over, since from Linux 5.4 on that maps all RAM. With 52
 * bits, that map extends up to the upper half of what a CPU without them has. */
static uint64_t address_of_root(const struct tables *t)
{
	const unsigned fewer_bits = t->form.page_bits == 14 ? 47 : 48;
	const unsigned bits = t->form.address_bits == 52 ? fewer_bits : t->form.address_bits;
	struct vp_page page;
	for (uint64_t at = -(1ULL << (bits - 1)); at && walk(t, at, &page);
	     at = (at | (page.size - 1)) + 1)
		if (page.is_present && t->root - page.physical < page.size)
			return page.is_executable ? 0 : at + (t->root - page.physical);
	return 0;
}

static bool maps(const struct tables *t, uint64_t address, uint64_t physical, struct vp_page *page)
{
	return walk(t, address, page) && page->is_present && page->physical == physical;
}

/* Returns the table that an entry of a root leads to, if that could be in the same image. */
static uint64_t table_behind(uint64_t root, uint64_t entry)
{
	return leads_to_table(entry) && (entry & ADDRESS) - root - 1 < VP_MAX_IMAGE
		       ? entry & ADDRESS
		       : 0;
}

/* `bytes` are those of the root. */
static bool make_anchor(const struct tables *t, const uint8_t *bytes, struct vp_anchor *anchor)
{
	const unsigned levels = levels_of(t->form);
	const uint64_t size = entry_offset(t->form, levels, UINT64_MAX) + sizeof(uint64_t);
	uint64_t root_at = 0;
	struct vp_page page;
	*anchor = (struct vp_anchor){ .root = t->root,
				      .is_unreadable = t->form.page_bits != PAGE_BITS ||
						       levels > MAX_LEVELS };
	for (uint64_t at = vp_sub_sat(size, LAST_ENTRIES * sizeof(at)); at < size;
	     at += sizeof(at)) {
		const uint64_t table = table_behind(t->root, vp_load64(bytes + at));
		if (table && !root_at && !(root_at = address_of_root(t)))
			return false;
		if (table && maps(t, root_at + (table - t->root), table, &page))
			anchor->image_table = table;
	}
	for (uint64_t back = 0; anchor->image_table && back < VP_MAX_IMAGE &&
				maps(t, root_at - back, t->root - back, &page);
	     back += VP_PAGE)
		anchor->start = page.is_executable ? root_at - back : anchor->start;
	return anchor->start;
}

/* Reads LARGEST_PAGE bytes, with zeros for what cannot be read. Returns false if nothing can be. */
static bool read_pages(struct vp_ram *ram, uint64_t address, uint8_t *bytes)
{
	if (vp_ram_scan(ram, address, bytes, LARGEST_PAGE))
		return true;
	bool is_read[LARGEST_PAGE / VP_PAGE], any = false;
	for (size_t i = 0; i < VP_COUNT(is_read); i++)
		any |= is_read[i] =
			vp_ram_scan(ram, address + i * VP_PAGE, bytes + i * VP_PAGE, VP_PAGE);
	for (size_t i = 0; any && i < VP_COUNT(is_read); i++)
		if (!is_read[i])
			memset(bytes + i * VP_PAGE, 0, VP_PAGE);
	return any;
}

/* From Linux 6.9 on, the tables below the root lie in the image too. The next one then maps itself,
 * and can pass for the root of a kernel with fewer levels. */
static void try_root(const struct tables *t, const uint8_t *bytes, uint64_t *below_root,
		     GArray *anchors)
{
	struct vp_anchor anchor;
	if (t->root == *below_root || !make_anchor(t, bytes, &anchor))
		return;
	g_array_append_val(anchors, anchor);
	*below_root = vp_load64(bytes + entry_offset(t->form, levels_of(t->form), anchor.start)) &
		      ADDRESS;
}

static void find_anchors(struct vp_ram *ram, struct vp_span placed, GArray *anchors)
{
	VP_AUTO_BUFFER room = { 0 };
	vp_buffer_zeros(&room, LARGEST_PAGE);
	uint8_t *bytes = room.data;
	uint64_t below_root = 0;
	for (uint64_t at = placed.from; at < placed.until; at += LARGEST_PAGE) {
		if (at % REPORT_EVERY == 0 &&
		    !vp_ram_scan_goes_on(ram, at - placed.from, placed.until - placed.from))
			return;
		if (!read_pages(ram, at, bytes))
			continue;
		for (uint64_t root = 0; root < LARGEST_PAGE; root += VP_PAGE)
			for (const struct form *form = forms; form < forms + VP_COUNT(forms);
			     form++)
				if (root % (1ULL << form->page_bits) == 0)
					try_root(&(struct tables){ ram, at + root, *form },
						 bytes + root, &below_root, anchors);
	}
}

static bool anchor_holds(struct vp_ram *ram, const struct vp_anchor *anchor)
{
	uint64_t entries[LAST_ENTRIES];
	if (!vp_ram_scan(ram, anchor->root + VP_PAGE - sizeof(entries), entries, sizeof(entries)))
		return false;
	for (size_t i = 0; i < LAST_ENTRIES; i++)
		if (table_behind(anchor->root, entries[i]) == anchor->image_table)
			return true;
	return false;
}

const struct vp_memory_arch vp_arm64_memory = {
	.name = "aarch64",
	.known_kernels = " from 5.4 on, with 4 KiB pages and up to four levels of tables",
	.hole_end = VP_FOREVER,
	.kernel_is_anywhere = true,
	.min_levels = MIN_LEVELS,
	.max_levels = MAX_LEVELS,
	/* The init section is unmapped after the boot. */
	.largest_gap = 64 * VP_MIB,
	/* KASLR leaves out the last quarter of the upper half, where Windows has its kernel.
	 * FreeBSD, OpenBSD and Linux before 5.4 have theirs in a lower half. */
	.code_areas = { { 0xffffffc000000000, VP_FOREVER },
			{ 0xffff800000000000, 0xfffff00000000000 } },
	.root_symbol = "swapper_pg_dir",
	.list_origins = list_origins,
	.find_anchors = find_anchors,
	.anchor_holds = anchor_holds,
	.translate = translate,
};
