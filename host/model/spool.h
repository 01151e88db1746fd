/* Lists that grow with the length of a recording, kept in a scratch file instead of memory. */
#pragma once

#include "host/base/base.h"

/* The file that all spools of a model share. */
struct vp_scratch {
	int fd; /* -1 until it is needed */
	uint64_t size;
	struct vp_buffer unused; /* the offsets of full blocks that were given back */
	int status;		 /* the first failure; later blocks read as empty */
	struct vp_error error;
};

/* Items in numbered blocks. A block is found by the key of its first item. */
struct vp_spool;

/* A reader's copy of the block that it read last. Zero-initialise it, and use it on one spool. */
struct vp_spool_reader {
	struct vp_buffer bytes;
	size_t block;
};

/* Closes the file. Its spools can still be freed afterwards. */
void vp_scratch_clear(struct vp_scratch *scratch);

/* The caller owns the result; vp_spool_free() accepts NULL. */
struct vp_spool *vp_spool_new(struct vp_scratch *scratch);
void vp_spool_free(struct vp_spool *s);

/* Appends an item. Keys must not decrease. */
void vp_spool_append(struct vp_spool *s, uint64_t key, const void *item, size_t len);
/* Gives back the blocks that end before `key`. The others keep their numbers. */
void vp_spool_prune(struct vp_spool *s, uint64_t key);

/* Returns the number of bytes that were ever appended. */
uint64_t vp_spool_size(const struct vp_spool *s);
/* Returns the number of those that are still held. */
uint64_t vp_spool_held(const struct vp_spool *s);
/* Returns the number of the first block that is held. */
size_t vp_spool_begin(const struct vp_spool *s);
/* Returns the number after that of the last block. */
size_t vp_spool_end(const struct vp_spool *s);
/* Returns the number of the first block whose key is above `key`. */
size_t vp_spool_upper_bound(const struct vp_spool *s, uint64_t key);
/* Returns a block's key, or VP_FOREVER for a block that is not held. */
uint64_t vp_spool_key(const struct vp_spool *s, size_t block);
/* Returns a block's bytes, or none if it is not held. They are valid until the spool changes or the
 * reader is used again. */
struct vp_cursor vp_spool_read(const struct vp_spool *s, size_t block,
			       struct vp_spool_reader *reader);

/* Frees what a reader holds. */
void vp_spool_reader_clear(struct vp_spool_reader *reader);
