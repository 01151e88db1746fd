/* Which code was at which kernel address, over the time of one boot. */
#pragma once

#include "host/guest/region.h"

/* perf lets the kernel's last symbol reach up to this far. */
#define VP_CORE_OVERHANG 8192

struct vp_kernel {
	struct vp_region *core; /* NULL if its symbols are unknown */
	GPtrArray *regions;	/* all others; sorted by address after vp_kernel_finish() */
	GTree *present;		/* the regions that have not ended */
	uint64_t confirmed;	/* the last time at which the modules were seen unchanged */
	uint64_t longest;
	size_t symbol_count;
	bool has_snapshot;
	bool end_is_doubtful; /* the core's symbols may be cut off */
};

struct vp_kernel *vp_kernel_new(void);
void vp_kernel_free(struct vp_kernel *k);

/* Takes the regions of a snapshot that was read during `taken`. What the first snapshot shows is
 * assumed to have been there before. */
void vp_kernel_apply(struct vp_kernel *k, struct vp_snapshot *snapshot, struct vp_span taken);
void vp_kernel_add_generated(struct vp_kernel *k, const char *name, uint64_t start, uint64_t len,
			     uint64_t time);
void vp_kernel_remove_generated(struct vp_kernel *k, uint64_t start, uint64_t time);
void vp_kernel_forget_generated(struct vp_kernel *k, uint64_t time);
/* Without `timed`, samples cannot be placed in time, so only what never changed is kept. */
void vp_kernel_finish(struct vp_kernel *k, bool timed);

const struct vp_region *vp_kernel_find(const struct vp_kernel *k, uint64_t address, uint64_t time);
/* Among the regions that have not ended, the core apart. */
struct vp_region *vp_kernel_present_at(const struct vp_kernel *k, uint64_t address);
bool vp_region_is_permanent(const struct vp_region *region);
bool vp_kernel_is_32_bit(const struct vp_kernel *k);
/* Whether an address belongs to the kernel rather than to a process. `k` may be NULL. */
bool vp_is_kernel_address(const struct vp_kernel *k, uint64_t address);
/* Whether only a kernel image at another base, which means another boot, could have code there. */
bool vp_kernel_contradicts(const struct vp_kernel *k, uint64_t address);
