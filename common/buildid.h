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

/* Returns an id with these bytes. Anything but 1 to 20 of them gives the empty id. */
struct vp_buildid vp_buildid_of(const uint8_t *bytes, size_t len);
/* Returns the id in a list of ELF notes, or the empty id. */
struct vp_buildid vp_buildid_from_notes(const void *notes, size_t len);
/* Returns the id of an ELF file, or the empty id. It reads little, whatever the headers claim. */
struct vp_buildid vp_buildid_from_elf(int fd);
/* Compares two ids, without the zero padding that older perf adds. An empty id equals nothing. */
bool vp_buildid_equal(const struct vp_buildid *a, const struct vp_buildid *b);
/* Returns an id in lower-case hexadecimal. */
struct vp_buildid_hex vp_buildid_hex(const struct vp_buildid *id);
/* Appends an id as a length byte and its bytes. */
void vp_buildid_encode(const struct vp_buildid *id, struct vp_buffer *out);
/* Reads what vp_buildid_encode() wrote. One that is too long or cut short gives the empty id. */
struct vp_buildid vp_buildid_decode(struct vp_cursor *c);
