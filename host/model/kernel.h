/* Which code was at which kernel address, over the time of one boot. */
#pragma once

#include "host/model/region.h"

/* perf lets the kernel's last symbol extend this far, so no other region may lie there. */
#define VP_CORE_OVERHANG 8192

struct vp_kernel;

/* The caller owns the result. */
struct vp_kernel *vp_kernel_new(void);
void vp_kernel_free(struct vp_kernel *k);

/* What the first snapshot shows is assumed to have been there before, unless this is called. */
void vp_kernel_distrust_past(struct vp_kernel *k);
/* Takes the regions of a snapshot that was read during `taken`. A region that it lacks ends when it
 * was last confirmed, so code that came or went in between has no name. */
void vp_kernel_apply(struct vp_kernel *k, struct vp_snapshot *snapshot, struct vp_span taken);
/* Takes a core and modules that were there all the time, whatever generated code is known by now.
 * What the kernel has already stays as it is. */
void vp_kernel_add_permanent(struct vp_kernel *k, struct vp_snapshot *snapshot);
/* Notes that the modules were seen unchanged at that time. */
void vp_kernel_confirm(struct vp_kernel *k, uint64_t time);
/* These follow BPF programs and trampolines: one comes, one goes, or all become unknown. */
void vp_kernel_add_generated(struct vp_kernel *k, const char *name, uint64_t start, uint64_t len,
			     uint64_t time);
void vp_kernel_remove_generated(struct vp_kernel *k, uint64_t start, uint64_t time);
void vp_kernel_forget_generated(struct vp_kernel *k, uint64_t time);
/* Gives machine code to the region that is at that address now, and returns how many bytes it took.
 */
size_t vp_kernel_add_text(struct vp_kernel *k, uint64_t address, struct vp_cursor bytes,
			  struct vp_scratch *scratch);
/* Frees the regions that had ended by that time, once that is worth the work. */
void vp_kernel_prune(struct vp_kernel *k, uint64_t before);

/* Returns the kernel proper, or NULL if its symbols are unknown. */
const struct vp_region *vp_kernel_core(const struct vp_kernel *k);
/* Returns whether the core's symbols may be cut off. */
bool vp_kernel_may_be_cut(const struct vp_kernel *k);
/* Returns whether new code had to be left out, since VP_MAX_REGIONS were held. */
bool vp_kernel_overflowed(const struct vp_kernel *k);
/* Returns the regions but the core, sorted by address. The caller frees the array. */
GPtrArray *vp_kernel_regions(const struct vp_kernel *k);
/* Returns true while it has no region at all. */
bool vp_kernel_is_empty(const struct vp_kernel *k);
/* Returns the number of regions that are held, without the core. */
size_t vp_kernel_region_count(const struct vp_kernel *k);
/* These return the number and the bytes of the symbols that are held. */
size_t vp_kernel_symbol_count(const struct vp_kernel *k);
size_t vp_kernel_symbol_bytes(const struct vp_kernel *k);

/* Returns the region at an address and time, or NULL. */
const struct vp_region *vp_kernel_find(const struct vp_kernel *k, uint64_t address, uint64_t time);
/* Returns whether it is sure that no code but the region's was at an address during those times. */
bool vp_kernel_is_alone(const struct vp_kernel *k, const struct vp_region *region, uint64_t address,
			struct vp_span times);
/* Returns the lowest address of a 32-bit kernel, and 1 << 63 for any other. */
uint64_t vp_kernel_start(const struct vp_kernel *k);
/* Returns whether an address is in the alias through which an arm64 kernel is entered under KPTI.
 */
bool vp_kernel_is_trampoline(const struct vp_kernel *kernel, uint64_t ip);
