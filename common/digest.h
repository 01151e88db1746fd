/* SHA-256 digests, by which host and agent confirm that they hold the same symbol table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VP_DIGEST_SIZE 32

struct vp_digest {
	uint8_t bytes[VP_DIGEST_SIZE];
};

/* Returns the digest of `len` bytes. */
struct vp_digest vp_digest_of(const void *data, size_t len);
/* Returns true if the two digests are the same. */
bool vp_digest_equal(const struct vp_digest *a, const struct vp_digest *b);
