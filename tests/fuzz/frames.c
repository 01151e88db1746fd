#include "common/frame.h"
#include "tests/fuzz/fuzz.h"

static void frames_in_pieces(const uint8_t *data, size_t size, size_t piece,
			     struct vp_buffer *found)
{
	VP_AUTO(vp_deframer_freep) struct vp_deframer *d = vp_deframer_new(VP_FRAME_MAX, 0);
	for (size_t at = 0; at < size; at += piece) {
		vp_deframer_feed(d, data + at, MIN(piece, size - at));
		for (struct vp_frame frame; vp_deframer_next(d, &frame);) {
			struct vp_cursor payload;
			struct vp_error err;
			if (vp_deframer_unpack(d, &frame, &payload, &err) == 0)
				g_assert(payload.left <= VP_FRAME_MAX);
			vp_frame_put(found, &frame);
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	/* The input also goes into a frame with good checksums, to reach the decompressor. */
	VP_AUTO_BUFFER stream = { 0 };
	vp_frame_put(&stream,
		     &(struct vp_frame){
			     .type = 1, .compressed = true, .stored = data, .stored_len = size });
	vp_buffer_put(&stream, data, size);
	VP_AUTO_BUFFER whole = { 0 };
	VP_AUTO_BUFFER split = { 0 };
	frames_in_pieces(stream.data, stream.len, stream.len, &whole);
	frames_in_pieces(stream.data, stream.len, size ? data[0] + 1U : 1, &split);
	g_assert(whole.len == split.len && !memcmp(whole.data, split.data, whole.len));
	return 0;
}
