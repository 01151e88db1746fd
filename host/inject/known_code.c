#include "host/inject/known_code.h"

#define GRANULE (1ULL << VP_GRANULE_SHIFT)
#define WORD_SPAN (1ULL << VP_WORD_SHIFT)
/* A guest chooses its addresses, and must not choose the size of the bitmap with them. */
#define MAX_SPAN_PER_SYMBOL 4096

struct bitmap {
	uint64_t start, size; /* in the table's addresses */
	uint64_t words[];
};

struct vp_known_code vp_known_range(uint64_t start, uint64_t end, struct vp_span life,
				    uint64_t *samples)
{
	static const uint64_t all = UINT64_MAX;
	return (struct vp_known_code){
		.start = start, .size = end - start, .life = life, .samples = samples, .words = &all
	};
}

GHashTable *vp_known_symbols_new(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

static struct bitmap *bitmap_of(GHashTable *known_symbols, const struct vp_symtab *table)
{
	struct bitmap *bitmap = g_hash_table_lookup(known_symbols, table);
	if (bitmap)
		return bitmap;
	size_t count = vp_symtab_count(table);
	const struct vp_symbol *last = vp_symtab_at(table, count - 1);
	uint64_t start = vp_symtab_at(table, 0)->start & -WORD_SPAN;
	uint64_t size = MIN(last->start + last->size - start, (count + 16) * MAX_SPAN_PER_SYMBOL);
	bitmap = g_malloc0(sizeof(*bitmap) + (size / WORD_SPAN + 1) * sizeof(uint64_t));
	bitmap->start = start;
	bitmap->size = size;
	g_hash_table_insert(known_symbols, (void *)table, bitmap);
	return bitmap;
}

/* Only the word at `distance`, so that a huge symbol costs no more than a small one. */
static void mark(struct bitmap *bitmap, const struct vp_symbol *symbol, uint64_t distance)
{
	uint64_t word_start = bitmap->start + (distance & -WORD_SPAN);
	uint64_t first = (vp_sub_sat(symbol->start, word_start) + GRANULE - 1) / GRANULE;
	uint64_t end = MIN(symbol->start + symbol->size - word_start, WORD_SPAN) / GRANULE;
	if (first < end)
		bitmap->words[distance / WORD_SPAN] |= UINT64_MAX >> (64 - (end - first)) << first;
}

void vp_known_code_narrow(struct vp_known_code *code, GHashTable *known_symbols,
			  const struct vp_symtab *table, const struct vp_symbol *hit,
			  uint64_t address, uint64_t shift)
{
	struct bitmap *bitmap = bitmap_of(known_symbols, table);
	uint64_t distance = address + shift - bitmap->start;
	if (distance >= bitmap->size || address - code->start >= code->size) {
		code->size = 0;
		return;
	}
	mark(bitmap, hit, distance);
	uint64_t before = MIN(address - code->start, distance);
	uint64_t after = MIN(code->size - (address - code->start), bitmap->size - distance);
	code->start = address - before;
	code->size = before + after;
	code->words = bitmap->words;
	code->word_mask = UINT64_MAX;
	code->to_bits = shift - bitmap->start;
}
