/* The RAM of an arm64 guest, with nothing in it but the page tables of a kernel's image. */
#pragma once

#include <string.h>

#include "host/memory/image.h"

#define ARM64_RAM (32 * VP_MIB)
#define ARM64_TEXT 0xffffa00008010000
#define ARM64_FIXMAP 0xffffffffff5fd000
#define ARM64_TABLE 3ULL
#define ARM64_DATA (0x703ULL | 1ULL << 53 | 1ULL << 51)
#define ARM64_CONSTANT (0x783ULL | 1ULL << 53)
#define ARM64_CODE 0x783ULL

/* In pages from the start of the text. The init section lies between the root and the data. */
enum {
	CONSTANTS_PAGE = 16,
	ROOT_PAGE = 31,
	DATA_PAGE = 1000,
	TABLES_PAGE = 1010,
	END_PAGE = 1030
};

struct made_up_arm64 {
	uint8_t *bytes;
	uint64_t start, next_table;
	struct vp_ram *ram;
};

static inline int read_arm64(void *bytes, uint64_t address, void *out, size_t len)
{
	memcpy(out, (uint8_t *)bytes + address % ARM64_RAM, len);
	return 0;
}

static inline struct made_up_arm64 new_arm64(uint64_t start)
{
	struct made_up_arm64 m = { .bytes = g_malloc0(ARM64_RAM), .start = start };
	m.ram = vp_ram_new(read_arm64, m.bytes);
	g_autoptr(GArray) blocks = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block));
	g_array_append_vals(blocks, &(struct vp_ram_block){ ARM64_RAM, .size = ARM64_RAM }, 1);
	vp_ram_set_blocks(m.ram, blocks);
	return m;
}

static inline void clear_arm64(struct made_up_arm64 *m)
{
	vp_ram_free(m->ram);
	g_free(m->bytes);
}

static inline void map_arm64(struct made_up_arm64 *m, uint64_t table, uint64_t address,
			     uint64_t leaf)
{
	for (unsigned shift = 39;; shift -= 9) {
		uint64_t *entry = (uint64_t *)(void *)(m->bytes + (table - m->start)) +
				  (address >> shift) % 512;
		if (shift == 12) {
			*entry = leaf;
			return;
		}
		*entry = *entry ? *entry : (m->next_table += VP_PAGE) | ARM64_TABLE;
		table = *entry & -VP_PAGE;
	}
}

/* Returns the address of its root. */
static inline uint64_t boot_arm64(struct made_up_arm64 *m, uint64_t offset)
{
	const uint64_t text = m->start + offset, root = text + ROOT_PAGE * VP_PAGE;
	m->next_table = text + TABLES_PAGE * VP_PAGE;
	map_arm64(m, root, ARM64_FIXMAP, text | ARM64_CODE);
	for (uint64_t page = 0; page < END_PAGE; page = page == ROOT_PAGE ? DATA_PAGE : page + 1)
		map_arm64(m, root, ARM64_TEXT + page * VP_PAGE,
			  (text + page * VP_PAGE) | (page < CONSTANTS_PAGE ? ARM64_CODE
						     : page <= ROOT_PAGE   ? ARM64_CONSTANT
									   : ARM64_DATA));
	return root;
}

static inline int find_arm64_image(const struct made_up_arm64 *m, struct vp_image *image)
{
	vp_ram_begin_pass(m->ram);
	return vp_image_find(m->ram, &vp_arm64_memory, image, &(struct vp_error){ "" });
}
