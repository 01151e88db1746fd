/* GNU build-ids, at their true length. */
#pragma once

#include "common/buffer.h"

#define VP_BUILDID_MAX 20

struct vp_buildid {
	uint8_t len; /* 0 if there is none */
	uint8_t bytes[VP_BUILDID_MAX];
};

struct vp_buildid_hex {
	char text[2 * VP_BUILDID_MAX + 1];
};

/* Anything but 1 to 20 bytes gives the empty id. */
struct vp_buildid vp_buildid_of(const uint8_t *bytes, size_t len);
struct vp_buildid vp_buildid_from_notes(const void *notes, size_t len);
/* Reads a bounded part of the file, whatever its headers claim. */
struct vp_buildid vp_buildid_from_elf(int fd);
/* Ignores zero padding, which older perf versions add. Empty ids equal nothing. */
bool vp_buildid_equal(const struct vp_buildid *a, const struct vp_buildid *b);
struct vp_buildid_hex vp_buildid_hex(const struct vp_buildid *id);
void vp_buildid_encode(const struct vp_buildid *id, struct vp_buffer *out);
struct vp_buildid vp_buildid_decode(struct vp_cursor *c);
