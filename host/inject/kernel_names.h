/* Gives perf the names of a guest's kernel code. */
#pragma once

#include "host/inject/announce.h"

/* Once for a machine: its build-ids, and in a directory its kallsyms and kernel maps. */
int vp_kernel_introduce(const struct vp_occasion *o, struct vp_error *err);
/* Makes sure that perf can name an address of a region. `*settled` says that no other address of
 * the region will need more. */
int vp_kernel_announce(const struct vp_occasion *o, const struct vp_region *region,
		       uint64_t address, bool *settled, struct vp_error *err);
/* Removes the symbols of the regions that have ended by now. Call it before a round ends. */
void vp_kernel_announce_endings(struct vp_injector *inj);
/* Whether perf would give the address to the kernel's last symbol, which only marks the end. */
static inline bool vp_in_core_overhang(const struct vp_kernel *k, uint64_t address)
{
	return k->core && address - k->core->end < VP_CORE_OVERHANG;
}
GArray *vp_symbol_endings_new(void);
