#include "common/frame.h"

#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#define MAGIC 0x46505689 /* "\x89VPF" */
#define FLAG_ZSTD 1
#define CHECKED_HEADER_SIZE 20
#define WORTH_COMPRESSING 512
#define LARGE_PAYLOAD (64U << 10)
#define ZSTD_LEVEL 3

struct vp_deframer {
	struct vp_buffer input, unpacked;
	size_t at, max_stored;
	uint32_t nonce;
	uint64_t wasted, tolerated;
	bool held_large;
};

static uint32_t checksum(const uint8_t *data, size_t len)
{
	return (uint32_t)crc32(0, data, (uInt)len);
}

void vp_frame_put(struct vp_buffer *out, const struct vp_frame *frame)
{
	size_t start = out->len;
	vp_buffer_le32(out, MAGIC);
	vp_buffer_le16(out, frame->type);
	vp_buffer_le16(out, frame->compressed ? FLAG_ZSTD : 0);
	vp_buffer_le32(out, frame->nonce);
	vp_buffer_le32(out, frame->stored_len);
	vp_buffer_le32(out, checksum(frame->stored, frame->stored_len));
	vp_buffer_le32(out, checksum(out->data + start, CHECKED_HEADER_SIZE));
	vp_buffer_put(out, frame->stored, frame->stored_len);
}

void vp_frame_pack(struct vp_buffer *out, uint16_t type, uint32_t nonce, const void *payload,
		   size_t len)
{
	struct vp_frame frame = {
		.type = type, .nonce = nonce, .stored = payload, .stored_len = len
	};
	VP_AUTO_BUFFER packed = { 0 };
	if (len >= WORTH_COMPRESSING) {
		size_t n =
			ZSTD_compress(vp_buffer_room(&packed, len), len, payload, len, ZSTD_LEVEL);
		if (!ZSTD_isError(n)) {
			frame.compressed = true;
			frame.stored = packed.data;
			frame.stored_len = n;
		}
	}
	vp_frame_put(out, &frame);
}

struct vp_deframer *vp_deframer_new(size_t max_stored, uint32_t nonce)
{
	struct vp_deframer *d = vp_alloc(sizeof(*d));
	d->max_stored = max_stored;
	d->nonce = nonce;
	d->tolerated = UINT64_MAX;
	return d;
}

void vp_deframer_free(struct vp_deframer *d)
{
	if (!d)
		return;
	vp_buffer_clear(&d->input);
	vp_buffer_clear(&d->unpacked);
	free(d);
}

void vp_deframer_feed(struct vp_deframer *d, const void *data, size_t len)
{
	vp_buffer_drop_front(&d->input, d->at);
	d->at = 0;
	vp_buffer_put(&d->input, data, len);
	d->held_large |= d->input.len >= LARGE_PAYLOAD;
}

void vp_deframer_shrink(struct vp_deframer *d)
{
	if (!d->held_large || d->at < d->input.len)
		return;
	vp_buffer_clear(&d->input);
	vp_buffer_clear(&d->unpacked);
	d->at = 0;
	d->held_large = false;
}

void vp_deframer_tolerate(struct vp_deframer *d, uint64_t bytes)
{
	d->wasted = 0;
	d->tolerated = bytes;
}

bool vp_deframer_gave_up(const struct vp_deframer *d)
{
	return d->wasted > d->tolerated;
}

bool vp_deframer_next(struct vp_deframer *d, struct vp_frame *frame)
{
	while (d->input.len - d->at >= VP_FRAME_HEADER_SIZE && !vp_deframer_gave_up(d)) {
		const uint8_t *start = d->input.data + d->at;
		struct vp_cursor c = vp_cursor_over(start, d->input.len - d->at);
		uint32_t magic = vp_cursor_le32(&c);
		frame->type = vp_cursor_le16(&c);
		frame->compressed = vp_cursor_le16(&c) & FLAG_ZSTD;
		frame->nonce = vp_cursor_le32(&c);
		frame->stored_len = vp_cursor_le32(&c);
		uint32_t payload_sum = vp_cursor_le32(&c);
		if (magic != MAGIC || vp_cursor_le32(&c) != checksum(start, CHECKED_HEADER_SIZE) ||
		    frame->stored_len > d->max_stored || (d->nonce && frame->nonce != d->nonce)) {
			d->at++;
			d->wasted++;
			continue;
		}
		frame->stored = vp_cursor_bytes(&c, frame->stored_len);
		if (c.overrun)
			return false;
		if (payload_sum == checksum(frame->stored, frame->stored_len)) {
			d->at += VP_FRAME_HEADER_SIZE + frame->stored_len;
			return true;
		}
		/* The sender may have stopped short, so the next frame can start inside this one.
		 */
		d->at += VP_FRAME_HEADER_SIZE;
		d->wasted += VP_FRAME_HEADER_SIZE + frame->stored_len;
	}
	return false;
}

int vp_deframer_unpack(struct vp_deframer *d, const struct vp_frame *frame,
		       struct vp_cursor *payload, struct vp_error *err)
{
	if (!frame->compressed) {
		*payload = vp_cursor_over(frame->stored, frame->stored_len);
		return 0;
	}
	size_t n = ZSTD_decompress(vp_buffer_room(&d->unpacked, VP_FRAME_MAX), VP_FRAME_MAX,
				   frame->stored, frame->stored_len);
	if (ZSTD_isError(n))
		return vp_error_set(err, EBADMSG,
				    "a frame does not unpack within the limit of 1 MiB");
	d->held_large |= n >= LARGE_PAYLOAD;
	*payload = vp_cursor_over(d->unpacked.data, n);
	return 0;
}
