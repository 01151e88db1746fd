#include "common/buffer.h"

#include <stdio.h>
#include <stdlib.h>

static void *or_abort(void *memory)
{
	if (!memory) {
		fputs("virt-perf: out of memory\n", stderr);
		abort();
	}
	return memory;
}

void *vp_alloc(size_t size)
{
	return or_abort(calloc(1, size));
}

void vp_buffer_clear(struct vp_buffer *b)
{
	free(b->data);
	*b = (struct vp_buffer){ 0 };
}

uint8_t *vp_buffer_room(struct vp_buffer *b, size_t len)
{
	if (!b->data || len > b->capacity - b->len) {
		b->capacity = b->len + b->len / 2 + len + 32;
		b->data = or_abort(realloc(b->data, b->capacity));
	}
	return b->data + b->len;
}

void vp_buffer_put(struct vp_buffer *b, const void *data, size_t len)
{
	if (len)
		memcpy(vp_buffer_room(b, len), data, len);
	b->len += len;
}

void vp_buffer_zeros(struct vp_buffer *b, size_t len)
{
	memset(vp_buffer_room(b, len), 0, len);
	b->len += len;
}

void vp_buffer_align(struct vp_buffer *b, size_t alignment)
{
	vp_buffer_zeros(b, (alignment - b->len % alignment) % alignment);
}

void vp_buffer_uint(struct vp_buffer *b, uint64_t value, size_t size)
{
	vp_buffer_put(b, &value, size);
}

void vp_buffer_varint(struct vp_buffer *b, uint64_t value)
{
	uint8_t *at = vp_buffer_room(b, VP_VARINT_MAX);
	for (; value >= 0x80; value >>= 7)
		*at++ = (uint8_t)(value | 0x80);
	*at++ = (uint8_t)value;
	b->len = (size_t)(at - b->data);
}

void vp_buffer_string(struct vp_buffer *b, const char *text)
{
	vp_buffer_put(b, text ? text : "", text ? strlen(text) + 1 : 1);
}

char *vp_buffer_text(struct vp_buffer *b)
{
	*vp_buffer_room(b, 1) = 0;
	return (char *)b->data;
}

void vp_buffer_drop_front(struct vp_buffer *b, size_t len)
{
	if (len)
		memmove(b->data, b->data + len, b->len - len);
	b->len -= len;
}
