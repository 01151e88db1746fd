/* Bounded reads of untrusted little-endian bytes. A read past the end gives 0 or NULL and marks
 * the cursor, so one check after the last read is enough. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "only little-endian machines work");

struct vp_cursor {
	const uint8_t *at;
	size_t left;
	bool overrun;
};

/* Returns a cursor at the start of some bytes, which it borrows. */
static inline struct vp_cursor vp_cursor_over(const void *data, size_t len)
{
	return (struct vp_cursor){ .at = data, .left = len };
}

/* Takes `len` bytes and returns where they are, or NULL if fewer are left. */
static inline const uint8_t *vp_cursor_bytes(struct vp_cursor *c, uint64_t len)
{
	if (len > c->left) {
		c->overrun = true;
		c->left = 0;
		return NULL;
	}
	const uint8_t *bytes = c->at;
	if (len)
		c->at += len;
	c->left -= len;
	return bytes;
}

/* Takes `len` bytes and returns a cursor over them, which is empty if fewer are left. */
static inline struct vp_cursor vp_cursor_take(struct vp_cursor *c, uint64_t len)
{
	const uint8_t *bytes = vp_cursor_bytes(c, len);
	return vp_cursor_over(bytes, bytes ? (size_t)len : 0);
}

/* Like vp_cursor_bytes, for a count that could overflow when multiplied. */
static inline const uint8_t *vp_cursor_array(struct vp_cursor *c, uint64_t count, size_t item_size)
{
	return vp_cursor_bytes(c, count > c->left ? UINT64_MAX : count * item_size);
}

/* Takes a number of `size` bytes, at most 8. */
static inline uint64_t vp_cursor_uint(struct vp_cursor *c, size_t size)
{
	uint64_t value = 0;
	const uint8_t *bytes = vp_cursor_bytes(c, size);
	if (bytes)
		memcpy(&value, bytes, size);
	return value;
}

/* Takes one byte. */
static inline uint8_t vp_cursor_u8(struct vp_cursor *c)
{
	return (uint8_t)vp_cursor_uint(c, 1);
}

/* Takes a 16-bit number. */
static inline uint16_t vp_cursor_le16(struct vp_cursor *c)
{
	return (uint16_t)vp_cursor_uint(c, 2);
}

/* Takes a 32-bit number. */
static inline uint32_t vp_cursor_le32(struct vp_cursor *c)
{
	return (uint32_t)vp_cursor_uint(c, 4);
}

/* Takes a 64-bit number. */
static inline uint64_t vp_cursor_le64(struct vp_cursor *c)
{
	return vp_cursor_uint(c, 8);
}

/* Takes an unsigned LEB128 number. One of more than ten bytes is an overrun. */
static inline uint64_t vp_cursor_varint(struct vp_cursor *c)
{
	uint64_t value = 0;
	for (size_t i = 0; i < c->left && 7 * i < 64; i++) {
		value |= (uint64_t)(c->at[i] & 0x7f) << 7 * i;
		if (c->at[i] < 0x80) {
			vp_cursor_bytes(c, i + 1);
			return value;
		}
	}
	vp_cursor_bytes(c, UINT64_MAX);
	return 0;
}

/* Takes a NUL-terminated string, and returns it in place. It is "" after an overrun. */
static inline const char *vp_cursor_string(struct vp_cursor *c)
{
	const uint8_t *end = c->left ? memchr(c->at, 0, c->left) : NULL;
	const uint8_t *text = vp_cursor_bytes(c, end ? (uint64_t)(end - c->at) + 1 : UINT64_MAX);
	return text ? (const char *)text : "";
}

/* Reads 32 bits without a check, for hot paths that have checked the record's length once. */
static inline uint32_t vp_load32(const uint8_t *at)
{
	uint32_t value;
	memcpy(&value, at, sizeof(value));
	return value;
}

/* Reads 64 bits without a check. */
static inline uint64_t vp_load64(const uint8_t *at)
{
	uint64_t value;
	memcpy(&value, at, sizeof(value));
	return value;
}

/* Writes the low `size` bytes of a number without a check. */
static inline void vp_store(uint8_t *at, uint64_t value, size_t size)
{
	memcpy(at, &value, size);
}
