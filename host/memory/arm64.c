/* Finds Linux on arm64 through its top page table, and walks the tables of 4 KiB pages.
 *
 * Nothing lies at a fixed place, so the end of every page is looked at. swapper_pg_dir is among the
 * kernel's constants. One of its last entries leads to the fixmap's table in the kernel's data, and
 * it maps both of them at the same distance. */
#include "host/memory/arch.h"

#define ENTRIES 512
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
#define REPORT_EVERY (16 * VP_MIB)

static bool leads_to_table(uint64_t entry)
{
	return (entry & TABLE_FLAGS_MASK) == (VALID | TABLE);
}

static bool is_leaf(uint64_t entry, unsigned level)
{
	return entry & VALID &&
	       (level == 1 ? entry & TABLE : !(entry & TABLE) && level <= GIB_LEVEL);
}

static uint64_t size_at(unsigned level)
{
	return VP_PAGE << 9 * (level - 1);
}

static bool translate(struct vp_ram *ram, struct vp_paging paging, uint64_t address,
		      struct vp_page *page)
{
	*page = (struct vp_page){ 0 };
	if (~address >> (12 + 9 * paging.levels))
		return false;
	uint64_t table = paging.root, entry;
	for (unsigned level = paging.levels; level; level--) {
		page->size = size_at(level);
		if (!vp_ram_read_entry(ram, table + address / page->size % ENTRIES * sizeof(entry),
				       &entry))
			return false;
		if (!(entry & VALID))
			return true;
		table = entry & ADDRESS;
		if (is_leaf(entry, level)) {
			page->physical = (table & -page->size) + address % page->size;
			page->is_present = true;
			page->is_writable = !(entry & READ_ONLY) || entry & WRITABLE_WHEN_DIRTY;
			page->is_executable = !(entry & NO_EXECUTE);
			return true;
		}
		if (!leads_to_table(entry))
			return false;
	}
	return false;
}

/* Returns the lowest address at which the tables map their own root, or 0. The lower half of the
 * kernel's addresses is passed over, since from Linux 5.4 on that maps all RAM. */
static uint64_t address_of_root(struct vp_ram *ram, struct vp_paging paging)
{
	struct vp_page page;
	for (uint64_t at = -(size_at(paging.levels) * ENTRIES / 2);
	     at && translate(ram, paging, at, &page); at += page.size)
		if (page.is_present && paging.root - page.physical < page.size)
			return at + (paging.root - page.physical);
	return 0;
}

static bool maps(struct vp_ram *ram, struct vp_paging paging, uint64_t address, uint64_t physical,
		 struct vp_page *page)
{
	return translate(ram, paging, address, page) && page->is_present &&
	       page->physical == physical;
}

/* Returns the table that an entry of a root leads to, if that could be in the same image. */
static uint64_t table_behind(uint64_t root, uint64_t entry)
{
	return leads_to_table(entry) && (entry & ADDRESS) - root - 1 < VP_MAX_IMAGE
		       ? entry & ADDRESS
		       : 0;
}

static bool make_anchor(struct vp_ram *ram, struct vp_paging paging, const uint64_t *last_entries,
			struct vp_anchor *anchor)
{
	const uint64_t root_at = address_of_root(ram, paging), shift = root_at - paging.root;
	struct vp_page page;
	*anchor = (struct vp_anchor){ .root = paging.root };
	for (size_t i = 0; root_at && i < LAST_ENTRIES; i++) {
		uint64_t table = table_behind(paging.root, last_entries[i]);
		if (table && maps(ram, paging, table + shift, table, &page))
			anchor->image_table = table;
	}
	for (uint64_t at = root_at; anchor->image_table && root_at - at < VP_MAX_IMAGE &&
				    maps(ram, paging, at, at - shift, &page);
	     at -= VP_PAGE)
		anchor->start = page.is_executable ? at : anchor->start;
	return anchor->start;
}

static bool read_last_entries(struct vp_ram *ram, uint64_t root, uint64_t *entries)
{
	const size_t len = LAST_ENTRIES * sizeof(*entries);
	return vp_ram_scan(ram, root + VP_PAGE - len, entries, len);
}

static void find_anchors(struct vp_ram *ram, struct vp_span block, GArray *anchors)
{
	for (uint64_t root = block.from; root < block.until; root += VP_PAGE) {
		if (root % REPORT_EVERY == 0 &&
		    !vp_ram_scan_goes_on(ram, root - block.from, block.until - block.from))
			return;
		uint64_t entries[LAST_ENTRIES];
		bool is_likely = false;
		if (read_last_entries(ram, root, entries))
			for (size_t i = 0; i < LAST_ENTRIES; i++)
				is_likely |= table_behind(root, entries[i]) != 0;
		struct vp_anchor anchor;
		for (unsigned levels = MIN_LEVELS; is_likely && levels <= MAX_LEVELS; levels++)
			if (make_anchor(ram, (struct vp_paging){ root, levels }, entries, &anchor))
				g_array_append_val(anchors, anchor);
	}
}

static bool anchor_holds(struct vp_ram *ram, const struct vp_anchor *anchor)
{
	uint64_t entries[LAST_ENTRIES];
	if (!read_last_entries(ram, anchor->root, entries))
		return false;
	for (size_t i = 0; i < LAST_ENTRIES; i++)
		if (table_behind(anchor->root, entries[i]) == anchor->image_table)
			return true;
	return false;
}

const struct vp_memory_arch vp_arm64_memory = {
	.name = "aarch64",
	.known_kernels = " from 5.4 on, with 4 KiB pages and up to four levels of tables",
	/* QEMU and Cloud Hypervisor have the first, and Firecracker and crosvm the second. */
	.ram_starts = { 1024 * VP_MIB, 2048 * VP_MIB },
	.ram_start_count = 2,
	.hole_end = VP_FOREVER,
	.kernel_is_anywhere = true,
	.min_levels = MIN_LEVELS,
	.max_levels = MAX_LEVELS,
	/* The init section is unmapped after the boot. */
	.largest_gap = 64 * VP_MIB,
	.root_symbol = "swapper_pg_dir",
	.find_anchors = find_anchors,
	.anchor_holds = anchor_holds,
	.translate = translate,
};
