/* Checksummed, compressed frames, as on the wire and in a capture file. See docs/protocol.md. */
#pragma once

#include "common/buffer.h"
#include "common/cleanup.h"
#include "common/error.h"

#define VP_FRAME_HEADER_SIZE 24
#define VP_FRAME_MAX (1U << 20) /* of a payload, stored or unpacked */

struct vp_frame {
	uint16_t type;
	bool compressed;
	union {
		uint32_t nonce; /* on the wire: the host picks one for each connection */
		uint32_t vm;	/* in a capture: the VM's number */
	};
	const uint8_t *stored;
	size_t stored_len;
};

/* Appends a frame whose payload is already in its stored form. */
void vp_frame_put(struct vp_buffer *out, const struct vp_frame *frame);
/* Appends a frame, compressed where that is worth the time. In a capture `nonce` is the VM's
 * number. */
void vp_frame_pack(struct vp_buffer *out, uint16_t type, uint32_t nonce, const void *payload,
		   size_t len);

/* Finds the frames in a byte stream, skipping whatever lies between them. */
struct vp_deframer;

/* Returns a deframer, which the caller frees. It skips a frame with more than `max_stored` bytes,
 * or without `nonce` if that is not 0, and does not wait for its payload, which may never come. */
struct vp_deframer *vp_deframer_new(size_t max_stored, uint32_t nonce);
/* Makes the deframer give up once it has skipped `bytes` further bytes. The default is no limit. */
void vp_deframer_tolerate(struct vp_deframer *d, uint64_t bytes);
/* Returns true if it is past that limit, and so gives no more frames. */
bool vp_deframer_gave_up(const struct vp_deframer *d);
/* Frees a deframer. It accepts NULL. */
void vp_deframer_free(struct vp_deframer *d);
VP_DEFINE_FREEP(vp_deframer)
/* Adds the next bytes of the stream. */
void vp_deframer_feed(struct vp_deframer *d, const void *data, size_t len);
/* Gives back the memory that large frames have taken. The last frame is not valid afterwards. */
void vp_deframer_shrink(struct vp_deframer *d);
/* Gives the next whole frame, or returns false. It is valid until the next call on `d`. */
bool vp_deframer_next(struct vp_deframer *d, struct vp_frame *frame);
/* Gives a frame's payload, decompressed if need be. It is valid until the next call on `d`. */
int vp_deframer_unpack(struct vp_deframer *d, const struct vp_frame *frame,
		       struct vp_cursor *payload, struct vp_error *err);
