/* A guest's physical memory, read out of the blocks that its VMM has mapped.
 *
 * A VMM does not say which block lies at which guest address. The first block starts where the
 * architecture has it. The others, which are NUMA nodes, DIMMs and whatever goes on above the hole
 * below 4 GiB, are placed when a decoder first needs them: it is run with each placement that is
 * possible, and one is kept only if the decoder accepts it and no other. The true placement is
 * always accepted, so pages that a guest's user has forged can cause a refusal, but never a wrong
 * map. */
#pragma once

#include "host/base/base.h"

#define VP_PAGE 4096ULL
#define VP_MIB (1ULL << 20)

/* A mapping of the VMM that may hold guest RAM. */
struct vp_ram_block {
	uint64_t address, size;
};

/* Reads the VMM's memory. Returns 0, -EAGAIN if the host has swapped a page out, or -EFAULT. */
typedef int (*vp_ram_reader)(void *context, uint64_t address, void *out, size_t len);

struct vp_ram;

/* Returns RAM without blocks, which the caller frees. vp_ram_free() accepts NULL. */
struct vp_ram *vp_ram_new(vp_ram_reader read, void *context);
void vp_ram_free(struct vp_ram *ram);
VP_DEFINE_FREEP(vp_ram)

/* Is told now and then how far a scan has come, in bytes. If it returns false, the pass ends. */
typedef bool (*vp_ram_progress)(void *context, uint64_t done, uint64_t total);
void vp_ram_set_progress(struct vp_ram *ram, vp_ram_progress progress, void *context);

/* Replaces the blocks, which are vp_ram_block items. Those that stay keep their places. */
void vp_ram_set_blocks(struct vp_ram *ram, const GArray *blocks);
/* Returns the number of blocks, and the size of one. */
size_t vp_ram_block_count(const struct vp_ram *ram);
uint64_t vp_ram_block_size(const struct vp_ram *ram, size_t block);
/* Forgets the map, and puts that block at `start`. No block lies across `hole_end`. */
void vp_ram_begin_with(struct vp_ram *ram, size_t block, uint64_t start, uint64_t hole_end);

/* Begins a look at the guest, which may read only so much: after that every read fails. */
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
