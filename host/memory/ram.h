/* A guest's physical memory, read out of the blocks that its VMM has mapped.
 *
 * A VMM does not say which block lies at which guest address. RAM begins at one of a few origins,
 * which the architecture lists. The other blocks, which are NUMA nodes, DIMMs and whatever goes on
 * above the hole below 4 GiB, are placed when a decoder first needs them: it is run with each
 * placement that is possible, and one is kept only if the decoder accepts it and no other. The true
 * placement is always accepted, so pages that a guest's user has forged can cause a refusal, but
 * never a wrong map.
 *
 * Firecracker and Cloud Hypervisor map each region of RAM by itself. Linux puts each mapping just
 * below the one before, and merges them if they are anonymous. Such a block holds the regions in
 * falling order, so RAM begins in the middle of it. The block is then cut at the origin, and what
 * lies below the cut is placed like any other block, though once for each of its regions. */
#pragma once

#include "host/base/base.h"

#define VP_PAGE 4096ULL
#define VP_MIB (1ULL << 20)

/* A mapping of the VMM that may hold guest RAM. */
struct vp_ram_block {
	uint64_t address, size;
	bool may_be_merged; /* it may hold several regions, in falling order */
};

/* A place at which the guest's RAM may begin. */
struct vp_ram_origin {
	uint64_t address; /* in the VMM */
	uint64_t start;	  /* in the guest */
	/* These are 0 unless they are known, and only for an origin in the middle of a block. */
	uint64_t cut;	     /* an address of the VMM at which two further regions meet */
	uint64_t rest_start; /* the guest address of all that lies below the origin */
};

/* Reads the VMM's memory. Returns 0, -EFAULT for a page that the guest has never used, or -EAGAIN
 * for one whose contents cannot be had, as when the host has swapped it out. */
typedef int (*vp_ram_reader)(void *context, uint64_t address, void *out, size_t len);

struct vp_ram;

/* Returns RAM without blocks, which the caller frees. vp_ram_free() accepts NULL. */
struct vp_ram *vp_ram_new(vp_ram_reader read, void *context);
void vp_ram_free(struct vp_ram *ram);
VP_DEFINE_FREEP(vp_ram)

/* A scan calls this now and then with the bytes that it has covered. If it returns false, the pass
 * ends. */
typedef bool (*vp_ram_progress)(void *context, uint64_t done, uint64_t total);
void vp_ram_set_progress(struct vp_ram *ram, vp_ram_progress progress, void *context);

/* Replaces the blocks, which are vp_ram_block items. Those that stay keep their places. */
void vp_ram_set_blocks(struct vp_ram *ram, const GArray *blocks);
/* Returns the number of blocks, and one of them. */
size_t vp_ram_block_count(const struct vp_ram *ram);
struct vp_ram_block vp_ram_block(const struct vp_ram *ram, size_t block);
/* Forgets the map, and lets RAM begin at `origin`. No block lies across `hole_end`. Returns the
 * guest addresses from the first that is in the map now to the last. */
struct vp_span vp_ram_begin_with(struct vp_ram *ram, struct vp_ram_origin origin,
				 uint64_t hole_end);

/* Begins a pass over the guest's RAM. A pass may read only so much, and after that every read
 * fails. */
void vp_ram_begin_pass(struct vp_ram *ram);
/* Fails if a read of this pass has missed something: with -EAGAIN a page that is swapped out,
 * with -E2BIG at the limit, and with -ECANCELED if it was ended. */
int vp_ram_check_pass(const struct vp_ram *ram, struct vp_error *err);
/* Reads guest-physical memory. Returns false if it is not in the map, or not resident. */
bool vp_ram_read(struct vp_ram *ram, uint64_t address, void *out, size_t len);
/* Does the same outside the pass's limit, for a caller that visits each page once. */
bool vp_ram_scan(struct vp_ram *ram, uint64_t address, void *out, size_t len);
/* Reports the progress of such a caller. Returns whether it is to go on. */
bool vp_ram_scan_goes_on(struct vp_ram *ram, uint64_t done, uint64_t total);
/* Reads an entry of a page table. The table is cached until the next pass or proof. */
bool vp_ram_read_entry(struct vp_ram *ram, uint64_t address, uint64_t *entry);

/* Runs `decode` until it returns true, and extends the map as far as it needs. The last run is the
 * one that counts. Fails with -EBADMSG if no map makes it succeed, -ENOTUNIQ if several do,
 * -EAGAIN if pages that are swapped out leave that open, and -E2BIG at the pass's limit. */
int vp_ram_prove(struct vp_ram *ram, bool (*decode)(void *context), void *context,
		 struct vp_error *err);
