/* An arm64 kernel's image is found by its page tables, and a forged one is never taken for it. */
#include "host/memory/image.h"
#include "tests/unit/unit.h"

#define SIZE (32 * VP_MIB)
#define TEXT 0xffffa00008010000
#define FIXMAP 0xffffffffff5fd000
#define TABLE 3ULL
#define DATA (0x703ULL | 1ULL << 53 | 1ULL << 51)
#define CONSTANT (0x783ULL | 1ULL << 53)
#define CODE 0x783ULL

/* In pages from the start of the text. The init section lies between the root and the data. */
enum {
	CONSTANTS = 16,
	ROOT = 31,
	FIRST_DATA = 1000,
	TABLES = 1010,
	END = 1030
};

struct machine {
	uint8_t *bytes;
	uint64_t start, next_table;
	struct vp_ram *ram;
};

static int read_bytes(void *bytes, uint64_t address, void *out, size_t len)
{
	memcpy(out, (uint8_t *)bytes + address % SIZE, len);
	return 0;
}

static struct machine new_machine(uint64_t start)
{
	struct machine m = { .bytes = g_malloc0(SIZE), .start = start };
	m.ram = vp_ram_new(read_bytes, m.bytes);
	g_autoptr(GArray) blocks = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block));
	g_array_append_vals(blocks, &(struct vp_ram_block){ SIZE, SIZE }, 1);
	vp_ram_set_blocks(m.ram, blocks);
	return m;
}

static void clear_machine(struct machine *m)
{
	vp_ram_free(m->ram);
	g_free(m->bytes);
}

static void map(struct machine *m, uint64_t table, uint64_t address, uint64_t leaf)
{
	for (unsigned shift = 39;; shift -= 9) {
		uint64_t *entry = (uint64_t *)(void *)(m->bytes + (table - m->start)) +
				  (address >> shift) % 512;
		if (shift == 12) {
			*entry = leaf;
			return;
		}
		*entry = *entry ? *entry : (m->next_table += VP_PAGE) | TABLE;
		table = *entry & -VP_PAGE;
	}
}

/* Returns the address of its root. */
static uint64_t boot(struct machine *m, uint64_t offset)
{
	const uint64_t text = m->start + offset, root = text + ROOT * VP_PAGE;
	m->next_table = text + TABLES * VP_PAGE;
	map(m, root, FIXMAP, text | CODE);
	for (uint64_t page = 0; page < END; page = page == ROOT ? FIRST_DATA : page + 1)
		map(m, root, TEXT + page * VP_PAGE,
		    (text + page * VP_PAGE) | (page < CONSTANTS ? CODE
					       : page <= ROOT	? CONSTANT
								: DATA));
	return root;
}

static int find(const struct machine *m, struct vp_image *image)
{
	vp_ram_begin_pass(m->ram);
	return vp_image_find(m->ram, &vp_arm64_memory, image, &(struct vp_error){ "" });
}

static void the_image_is_found_under_each_vmm(void **state)
{
	for (uint64_t gib = 1; gib <= 2; gib++) {
		VP_AUTO(clear_machine) struct machine m = new_machine(gib << 30);
		VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
		uint64_t root = boot(&m, 2 * VP_MIB);
		assert_int_equal(find(&m, &image), 0);
		assert_int_equal(image.start, TEXT);
		assert_int_equal(image.physical_start, m.start + 2 * VP_MIB);
		const struct vp_span first = g_array_index(image.constants, struct vp_span, 0);
		assert_int_equal(first.from, TEXT + CONSTANTS * VP_PAGE);
		assert_int_equal(first.until, TEXT + (ROOT + 1) * VP_PAGE);
		assert_true(vp_image_is_there(&image));
		memset(m.bytes + (root - m.start), 0, VP_PAGE);
		assert_false(vp_image_is_there(&image));
	}
}

static void a_second_kernel_leaves_the_guest_unnamed(void **state)
{
	VP_AUTO(clear_machine) struct machine m = new_machine(1ULL << 30);
	VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
	boot(&m, 2 * VP_MIB);
	boot(&m, 16 * VP_MIB);
	assert_int_equal(find(&m, &image), -ENOTUNIQ);
}

static void damaged_tables_never_give_another_place(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (unsigned round = 0; round < 40; round++) {
		VP_AUTO(clear_machine) struct machine m = new_machine(1ULL << 30);
		VP_AUTO(vp_image_clear) struct vp_image image = { 0 };
		uint64_t root = boot(&m, 0), *entries = (void *)(m.bytes + TABLES * VP_PAGE);
		for (unsigned i = 0; i < 20 * round; i++)
			entries[g_rand_int_range(random, 0, 10 * 512)] = root | TABLE;
		assert_true(find(&m, &image) < 0 ||
			    image.start - image.physical_start == TEXT - m.start);
	}
}

RUN_TESTS(cmocka_unit_test(the_image_is_found_under_each_vmm),
	  cmocka_unit_test(a_second_kernel_leaves_the_guest_unnamed),
	  cmocka_unit_test(damaged_tables_never_give_another_place))
