/* A growing byte buffer: the writing side of vp_cursor. Zero-initialise it. Running out of
 * memory aborts, so callers bound what they put in. */
#pragma once

#include "common/cursor.h"

struct vp_buffer {
	uint8_t *data;
	size_t len, capacity;
};

#define VP_VARINT_MAX 10

/* Returns zeroed memory, which the caller frees. */
void *vp_alloc(size_t size);
/* Frees the contents, and leaves an empty buffer. */
void vp_buffer_clear(struct vp_buffer *b);
/* Makes room for `len` more bytes and returns it, without counting it as used. */
uint8_t *vp_buffer_room(struct vp_buffer *b, size_t len);
/* Appends bytes. */
void vp_buffer_put(struct vp_buffer *b, const void *data, size_t len);
/* Appends `len` zero bytes. */
void vp_buffer_zeros(struct vp_buffer *b, size_t len);
/* Appends zeros until the length is a multiple of `alignment`. */
void vp_buffer_align(struct vp_buffer *b, size_t alignment);
/* Appends the low `size` bytes of a number, little-endian. */
void vp_buffer_uint(struct vp_buffer *b, uint64_t value, size_t size);
/* Appends a number as unsigned LEB128. */
void vp_buffer_varint(struct vp_buffer *b, uint64_t value);
/* Appends a string and its terminator. NULL counts as empty. */
void vp_buffer_string(struct vp_buffer *b, const char *text);
/* Returns the contents as a C string. The terminator is not counted. */
char *vp_buffer_text(struct vp_buffer *b);
/* Removes the first `len` bytes, which must be there. */
void vp_buffer_drop_front(struct vp_buffer *b, size_t len);

#define vp_buffer_u8(b, value) vp_buffer_uint(b, value, 1)
#define vp_buffer_le16(b, value) vp_buffer_uint(b, value, 2)
#define vp_buffer_le32(b, value) vp_buffer_uint(b, value, 4)
#define vp_buffer_le64(b, value) vp_buffer_uint(b, value, 8)

/* Returns a cursor over the contents, which is valid until the buffer changes. */
static inline struct vp_cursor vp_buffer_cursor(const struct vp_buffer *b)
{
	return vp_cursor_over(b->data, b->len);
}

#define VP_AUTO_BUFFER __attribute__((cleanup(vp_buffer_clear))) struct vp_buffer
