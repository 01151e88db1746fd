#include "host/resolve/code_cache.h"

#define GRANULE (1ULL << VP_GRANULE_SHIFT)
#define WORD_SPAN (1ULL << VP_WORD_SHIFT)
#define ALL_ONES 0x5555555555555555ULL /* the value 1 for every granule */
/* A guest chooses its addresses, and must not choose the size of the bitmap with them. */
#define MAX_SPAN_PER_SYMBOL 4096

struct bitmap {
	uint64_t start, size; /* in the table's addresses */
	uint64_t words[];
};

struct vp_code_cache {
	GHashTable *bitmaps; /* by symbol table */
};

struct vp_code_cache *vp_code_cache_new(void)
{
	struct vp_code_cache *cache = g_new(struct vp_code_cache, 1);
	cache->bitmaps = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return cache;
}

void vp_code_cache_free(struct vp_code_cache *cache)
{
	g_hash_table_unref(cache->bitmaps);
	g_free(cache);
}

void vp_code_cache_flush(struct vp_code_cache *cache)
{
	g_hash_table_remove_all(cache->bitmaps);
}

static struct bitmap *bitmap_of(struct vp_code_cache *cache, const struct vp_symtab *table)
{
	struct bitmap *bitmap = g_hash_table_lookup(cache->bitmaps, table);
	if (bitmap)
		return bitmap;
	size_t count = vp_symtab_count(table);
	const struct vp_symbol *last = vp_symtab_at(table, count - 1);
	uint64_t start = vp_symtab_at(table, 0)->start & -WORD_SPAN;
	uint64_t size = MIN(last->start + last->size - start, (count + 16) * MAX_SPAN_PER_SYMBOL);
	bitmap = g_malloc0(sizeof(*bitmap) + (size / WORD_SPAN + 1) * sizeof(uint64_t));
	bitmap->start = start;
	bitmap->size = size;
	g_hash_table_insert(cache->bitmaps, (void *)table, bitmap);
	return bitmap;
}

/* Only the word at `distance` is written, so that a huge symbol costs no more than a small one. */
static void mark(struct bitmap *bitmap, const struct vp_symbol *symbol, uint64_t distance)
{
	uint64_t word_start = bitmap->start + (distance & -WORD_SPAN);
	uint64_t first = (vp_sub_sat(symbol->start, word_start) + GRANULE - 1) / GRANULE;
	uint64_t end = MIN(symbol->start + symbol->size - word_start, WORD_SPAN) / GRANULE;
	if (first < end)
		bitmap->words[distance / WORD_SPAN] |=
			ALL_ONES >> 2 * (WORD_SPAN / GRANULE - (end - first))
					    << (2 * first + symbol->generated);
}

struct vp_handled_code vp_code_cache_add(struct vp_code_cache *cache, const struct vp_location *l,
					 uint64_t address, bool whole,
					 uint64_t counters[VP_OUTCOMES])
{
	static const uint64_t all = ALL_ONES;
	struct vp_handled_code code = { .start = l->valid.start,
					.size = l->valid.end - l->valid.start,
					.words = &all,
					.counters = &counters[l->outcome] };
	/* A region's symbols leave no gaps unless some were stripped, up to the end of the kernel's
	 * text. */
	if (!l->symtab || (whole && l->symbol && l->region && !l->symtab->partial &&
			   address < l->region->text_end))
		return code;
	if (!l->symbol)
		return (struct vp_handled_code){ 0 };

	struct bitmap *bitmap = bitmap_of(cache, l->symtab);
	uint64_t distance = address + l->valid.to_symtab - bitmap->start;
	if (distance >= bitmap->size)
		return (struct vp_handled_code){ 0 };
	mark(bitmap, l->symbol, distance);
	uint64_t before = MIN(address - l->valid.start, distance);
	uint64_t after = MIN(l->valid.end - address, bitmap->size - distance);
	return (struct vp_handled_code){ .start = address - before,
					 .size = before + after,
					 .words = bitmap->words,
					 .to_bits = l->valid.to_symtab - bitmap->start,
					 .word_mask = UINT64_MAX,
					 .counters = code.counters - l->symbol->generated };
}
