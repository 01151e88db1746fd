/* Lists that grow with the length of a recording, kept in a scratch file instead of memory. */
#pragma once

#include "host/base/base.h"

struct vp_scratch {
	int fd; /* -1 until it is needed */
	uint64_t size;
	int status; /* the first failure; later blocks read as empty */
	struct vp_error error;
};

/* Items in blocks. Each block is found by the key of its first item. */
struct vp_spool;

struct vp_spool *vp_spool_new(struct vp_scratch *scratch);
void vp_spool_free(struct vp_spool *s);
/* Keys must not decrease. */
void vp_spool_append(struct vp_spool *s, uint64_t key, const void *item, size_t len);
size_t vp_spool_block_count(const struct vp_spool *s);
size_t vp_spool_blocks_up_to(const struct vp_spool *s, uint64_t key);
/* VP_FOREVER past the last block. */
uint64_t vp_spool_block_key(const struct vp_spool *s, size_t block);
/* Valid until the next call on `s`. */
struct vp_cursor vp_spool_block(struct vp_spool *s, size_t block);
