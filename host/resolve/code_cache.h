/* The part of the resolver's cache that remembers addresses. Only resolver.c uses it.
 *
 * Finding a symbol misses the CPU's caches, and most consumers need only know that there is one. So
 * each symbol table gets a bitmap, with two bits for every 16 bytes of code. They are 0 until a
 * symbol that covers all 16 bytes has been handled, and then say whether it has a real name. A
 * range in which every address has one outcome points at a single constant word instead, so that
 * both cases are read without a branch. */
#pragma once

#include "host/resolve/location.h"

#define VP_GRANULE_SHIFT 4
#define VP_WORD_SHIFT (VP_GRANULE_SHIFT + 5)

/* Addresses that a consumer has handled. All zero, it holds none. */
struct vp_handled_code {
	uint64_t start, size;
	const uint64_t *words;
	uint64_t to_bits;   /* added to an address, gives its distance from the first granule */
	uint64_t word_mask; /* 0 if one word stands for all */
	uint64_t *counters; /* the consumer's, from that of the outcome for the value 1 */
};

/* Returns the counter for an address, or NULL if it has not been handled. */
static inline uint64_t *vp_handled_code_find(const struct vp_handled_code *code, uint64_t address)
{
	if (address - code->start >= code->size)
		return NULL;
	uint64_t distance = address + code->to_bits;
	uint64_t value = code->words[distance >> VP_WORD_SHIFT & code->word_mask] >>
				 (distance >> (VP_GRANULE_SHIFT - 1) & 62) &
			 3;
	return value ? code->counters + value - 1 : NULL;
}

struct vp_code_cache;

/* The caller owns the result. */
struct vp_code_cache *vp_code_cache_new(void);
void vp_code_cache_free(struct vp_code_cache *cache);
/* Frees the bitmaps. No vp_handled_code from before may be read afterwards. */
void vp_code_cache_flush(struct vp_code_cache *cache);
/* Notes that the location's function has been handled, or with `whole` all of its region. Returns
 * what has been handled of the addresses for which the location holds. */
struct vp_handled_code vp_code_cache_add(struct vp_code_cache *cache,
					 const struct vp_location *location, uint64_t address,
					 bool whole, uint64_t counters[VP_OUTCOMES]);
