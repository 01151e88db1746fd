/* Addresses whose samples all have one outcome, and need nothing more told to perf. */
#pragma once

#include "common/symtab.h"
#include "host/base/base.h"

#define VP_GRANULE_SHIFT 4 /* a bit stands for 16 bytes of code */
#define VP_WORD_SHIFT (VP_GRANULE_SHIFT + 6)

/* Of a range, the granules whose bit is set. All zero, it holds nothing. */
struct vp_known_code {
	uint64_t start, size;
	struct vp_span life;
	uint64_t *samples; /* the counter of the outcome */
	const uint64_t *words;
	uint64_t to_bits;   /* added to an address, gives its distance from the first granule */
	uint64_t word_mask; /* 0 if one word stands for all, which spares a branch */
};

static inline bool vp_known_code_has(const struct vp_known_code *code, uint64_t address,
				     uint64_t time)
{
	uint64_t distance = address + code->to_bits;
	return address - code->start < code->size && vp_span_has(code->life, time) &&
	       code->words[distance >> VP_WORD_SHIFT & code->word_mask] >>
			       (distance >> VP_GRANULE_SHIFT & 63) &
		       1;
}

struct vp_known_code vp_known_range(uint64_t start, uint64_t end, struct vp_span life,
				    uint64_t *samples);

/* Holds the bits of each symbol table. */
GHashTable *vp_known_symbols_new(void);
/* Narrows a whole range to the symbols of the table that have been passed here. A symbol's address
 * is the sample's plus `shift`. */
void vp_known_code_narrow(struct vp_known_code *code, GHashTable *known_symbols,
			  const struct vp_symtab *table, const struct vp_symbol *hit,
			  uint64_t address, uint64_t shift);
