/* Finds Linux on x86-64 through its real-mode trampoline, and walks its page tables.
 *
 * Every boot puts the code that starts further CPUs below 640 KiB, together with a top page table
 * whose last entry leads to the kernel's image. So the kernel is found without a scan of RAM, and
 * whatever its configuration. VMCOREINFO would not do: a kernel may lack it, and any user of the
 * guest can write one. */
#include "host/memory/arch.h"

#define LOW_MEMORY 0xa0000
#define MAX_TRAMPOLINE (16 * VP_PAGE)
#define HEADER_WORDS 10
#define HOLE_END (4096 * VP_MIB)
/* Cloud Hypervisor ends a region here, also in the middle of a zone. */
#define HOLE_START (3072 * VP_MIB)
#define REGION_ALIGNMENT (128 * VP_MIB)
#define FIRMWARE_TABLES ((struct vp_span){ LOW_MEMORY - VP_PAGE, VP_MIB })
#define TABLE_ALIGNMENT 16
#define RSDP_SIZE 20
#define MP_POINTER_SIZE 16
#define TOP_2_GIB 0xffffffff80000000

#define ENTRIES 512
#define PRESENT 1ULL
#define WRITABLE 2ULL
#define LARGE 0x80ULL
#define NO_EXECUTE (1ULL << 63)
#define ADDRESS 0x000ffffffffff000ULL
#define GIB_LEVEL 3
/* Linux marks an entry that leads to a table as present, writable and accessed, and may mark it as
 * dirty or the user's. Few other words look like that, so a wrong map of RAM soon shows. */
#define TABLE_FLAGS 0x023ULL
#define TABLE_FLAGS_MASK 0xfbbULL

static void add_origin(struct vp_ram_block block, uint64_t offset, GArray *origins)
{
	struct vp_ram_origin origin = { .address = block.address + offset };
	if (offset && block.size > HOLE_START && block.size - offset < HOLE_START)
		origin.cut = block.address + block.size - HOLE_START;
	g_array_append_val(origins, origin);
}

/* In a merged block the first region is at the end. It has 3 GiB, or 3.25 in older Firecrackers, if
 * RAM goes on above the hole. It is smaller if a zone or added memory follows it, and then either
 * it or the rest has a round size. */
static void list_origins(struct vp_ram_block block, GArray *origins)
{
	add_origin(block, 0, origins);
	const uint64_t odd = block.size % REGION_ALIGNMENT;
	for (uint64_t size = 0; block.may_be_merged && size < HOLE_END; size += REGION_ALIGNMENT) {
		if (size && size < block.size)
			add_origin(block, block.size - size, origins);
		if (odd >= VP_MIB && size + odd < block.size)
			add_origin(block, block.size - size - odd, origins);
	}
}

static bool is_table(const uint8_t *bytes, const char *signature, size_t size)
{
	if (memcmp(bytes, signature, strlen(signature)) != 0)
		return false;
	uint8_t sum = 0;
	for (size_t i = 0; i < size; i++)
		sum = (uint8_t)(sum + bytes[i]);
	return sum == 0;
}

/* SeaBIOS, Firecracker and Cloud Hypervisor put the root of the ACPI or MP tables just below 1 MiB.
 * No system gives those pages to its users, so they mark the origin whatever the guest runs. */
static bool has_firmware_tables(struct vp_ram *ram)
{
	uint8_t bytes[VP_PAGE + RSDP_SIZE] = { 0 };
	for (uint64_t page = FIRMWARE_TABLES.from; page < FIRMWARE_TABLES.until; page += VP_PAGE) {
		if (!vp_ram_read(ram, page, bytes, VP_PAGE))
			continue;
		for (size_t at = 0; at < VP_PAGE; at += TABLE_ALIGNMENT)
			if (is_table(bytes + at, "RSD PTR ", RSDP_SIZE) ||
			    is_table(bytes + at, "_MP_", MP_POINTER_SIZE))
				return true;
	}
	return false;
}

static bool leads_to_table(uint64_t entry)
{
	return (entry & TABLE_FLAGS_MASK) == TABLE_FLAGS;
}

static uint64_t image_table(struct vp_ram *ram, uint64_t root)
{
	uint64_t entry;
	return vp_ram_read_entry(ram, root + (ENTRIES - 1) * sizeof(entry), &entry) &&
			       leads_to_table(entry)
		       ? entry & ADDRESS
		       : 0;
}

/* struct real_mode_header starts a page, and holds physical addresses within the trampoline: the
 * start of its text, the end of its read-only part, and then some that depend on the version and
 * the configuration. The page table is the last of those that start a page. */
static uint64_t root_in_header(struct vp_ram *ram, uint64_t header)
{
	uint8_t words[4 * HEADER_WORDS];
	if (!vp_ram_read(ram, header, words, sizeof(words)))
		return 0;
	struct vp_cursor c = vp_cursor_over(words, sizeof(words));
	const struct vp_span inside = { header + 1, MIN(header + MAX_TRAMPOLINE, LOW_MEMORY) };
	uint64_t text = vp_cursor_le32(&c), read_only_end = vp_cursor_le32(&c), root = 0;
	if (!vp_span_has(inside, text) || text % VP_PAGE || !vp_span_has(inside, read_only_end) ||
	    read_only_end <= text)
		return 0;
	for (uint64_t word; vp_span_has(inside, word = vp_cursor_le32(&c));)
		if (word >= read_only_end && word % VP_PAGE == 0 && image_table(ram, word))
			root = word;
	return root;
}

static void find_anchors(struct vp_ram *ram, struct vp_span placed, GArray *anchors)
{
	for (uint64_t page = VP_PAGE; page < MIN(placed.until, LOW_MEMORY); page += VP_PAGE) {
		struct vp_anchor anchor = { .root = root_in_header(ram, page) };
		if (anchor.root && (anchor.image_table = image_table(ram, anchor.root)))
			g_array_append_val(anchors, anchor);
	}
}

static bool anchor_holds(struct vp_ram *ram, const struct vp_anchor *anchor)
{
	return image_table(ram, anchor->root) == anchor->image_table;
}

static bool translate(struct vp_ram *ram, struct vp_paging paging, uint64_t address,
		      struct vp_page *page)
{
	*page = (struct vp_page){ .is_writable = true, .is_executable = true };
	/* Only the upper half is the kernel's. */
	if (~address >> (11 + 9 * paging.levels))
		return false;
	uint64_t table = paging.root, entry;
	for (unsigned level = paging.levels; level; level--) {
		page->size = VP_PAGE << 9 * (level - 1);
		if (!vp_ram_read_entry(ram, table + address / page->size % ENTRIES * sizeof(entry),
				       &entry))
			return false;
		if (!(entry & PRESENT))
			return true;
		page->is_writable &= (entry & WRITABLE) != 0;
		page->is_executable &= !(entry & NO_EXECUTE);
		table = entry & ADDRESS;
		if (level == 1 || (entry & LARGE && level <= GIB_LEVEL))
			break;
		if (!leads_to_table(entry))
			return false;
	}
	page->physical = (table & -page->size) + address % page->size;
	page->is_present = true;
	return true;
}

const struct vp_memory_arch vp_x86_64_memory = {
	.name = "x86_64",
	.known_kernels = "",
	.hole_end = HOLE_END,
	.min_levels = 4,
	.max_levels = 5,
	.image_area = { TOP_2_GIB, 0xffffffffc0000000 },
	.image_alignment = 2 * VP_MIB,
	.largest_gap = 2 * VP_MIB,
	.code_areas = { { TOP_2_GIB, VP_FOREVER }, { TOP_2_GIB, VP_FOREVER } },
	.root_symbol = "init_top_pgt",
	.firmware_area = { 0, VP_PAGE },
	.list_origins = list_origins,
	.has_firmware_tables = has_firmware_tables,
	.find_anchors = find_anchors,
	.anchor_holds = anchor_holds,
	.translate = translate,
};
