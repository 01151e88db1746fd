/* How long somebody waited behind each of many threads, by the keys of vcpu_states.h.
 *
 * On a crowded host one wait covers a hundred turns, and each of them is one addition here. So this
 * is a flat hash table whose addition is inline. */
#pragma once

#include "host/analysis/vcpu_states.h"

struct vp_wait_sum {
	uint64_t ns; /* 0 in a free slot */
	uint32_t key;
};

/* Zero-initialise it. */
struct vp_wait_sums {
	struct vp_wait_sum *slots;
	uint32_t size, used; /* the size is 0 or a power of two */
	uint32_t limit;	     /* further keys count as VP_KEY_UNKNOWN; 0 for no limit */
};

/* Frees what the sums hold. */
void vp_wait_sums_clear(struct vp_wait_sums *sums);
/* Adds a key that is not there yet. Only vp_wait_sums_add() calls it. */
void vp_wait_sums_insert(struct vp_wait_sums *sums, uint32_t key, uint64_t ns);

/* Returns the slot that has the key, or else the free one where it belongs. There must be one. */
static inline struct vp_wait_sum *vp_wait_sums_slot(const struct vp_wait_sums *sums, uint32_t key)
{
	uint32_t at = (uint32_t)((uint64_t)(key * 0x9e3779b9U) * sums->size >> 32);
	while (sums->slots[at].key != key && sums->slots[at].ns)
		at = (at + 1) & (sums->size - 1);
	return &sums->slots[at];
}

/* Adds to the time behind one key. */
static inline void vp_wait_sums_add(struct vp_wait_sums *sums, uint32_t key, uint64_t ns)
{
	struct vp_wait_sum *sum = sums->size ? vp_wait_sums_slot(sums, key) : NULL;
	if (sum && sum->ns)
		sum->ns = vp_add_sat(sum->ns, ns);
	else if (ns)
		vp_wait_sums_insert(sums, key, ns);
}
