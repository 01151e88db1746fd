#include "host/analysis/wait_sums.h"

#define FIRST_SIZE 8

void vp_wait_sums_clear(struct vp_wait_sums *sums)
{
	g_free(sums->slots);
}

static void grow(struct vp_wait_sums *sums)
{
	const struct vp_wait_sums old = *sums;
	sums->size = MAX(2 * old.size, FIRST_SIZE);
	sums->slots = g_new0(struct vp_wait_sum, sums->size);
	for (uint32_t i = 0; i < old.size; i++)
		if (old.slots[i].ns)
			*vp_wait_sums_slot(sums, old.slots[i].key) = old.slots[i];
	g_free(old.slots);
}

void vp_wait_sums_insert(struct vp_wait_sums *sums, uint32_t key, uint64_t ns)
{
	if (sums->limit && sums->used >= sums->limit && key >= VP_FIRST_KEY) {
		vp_wait_sums_add(sums, VP_KEY_UNKNOWN, ns);
		return;
	}
	if (2 * ++sums->used > sums->size)
		grow(sums);
	*vp_wait_sums_slot(sums, key) = (struct vp_wait_sum){ ns, key };
}
