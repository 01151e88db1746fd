#include "common/frame.h"

#include "tests/unit/unit.h"

#include <zstd.h>

static void any_split_of_the_stream_gives_the_same_frames(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	VP_AUTO_BUFFER stream = { 0 };
	VP_AUTO_BUFFER sent = { 0 };
	for (uint16_t type = 0; type < 60; type++) {
		size_t start = sent.len;
		put_random(random, (size_t)g_rand_int_range(random, 1, 3000), type % 2 ? 4 : 256,
			   &sent);
		vp_frame_pack(&stream, type, 9, sent.data + start, sent.len - start);
		put_random(random, type % 5, 256, &stream);
	}
	for (int largest = 1; largest < 100000; largest *= 3) {
		VP_AUTO(vp_deframer_freep) struct vp_deframer *d = vp_deframer_new(VP_FRAME_MAX, 9);
		VP_AUTO_BUFFER received = { 0 };
		uint16_t next_type = 0;
		for (size_t at = 0, piece; at < stream.len; at += piece) {
			piece = (size_t)g_rand_int_range(random, 1, largest + 1);
			vp_deframer_feed(d, stream.data + at, MIN(piece, stream.len - at));
			for (struct vp_frame frame; vp_deframer_next(d, &frame);) {
				struct vp_cursor payload;
				assert_int_equal(frame.type, next_type++);
				assert_int_equal(vp_deframer_unpack(d, &frame, &payload,
								    &(struct vp_error){ "" }),
						 0);
				vp_buffer_put(&received, payload.at, payload.left);
			}
		}
		assert_int_equal(received.len, sent.len);
		assert_memory_equal(received.data, sent.data, sent.len);
	}
}

static void any_flipped_bit_loses_only_its_own_frame(void **state)
{
	VP_AUTO_BUFFER stream = { 0 };
	vp_frame_pack(&stream, 1, 9, "first", 5);
	size_t first_len = stream.len;
	vp_frame_pack(&stream, 2, 9, "second", 6);
	for (size_t bit = 0; bit < 8 * first_len; bit++) {
		VP_AUTO(vp_deframer_freep) struct vp_deframer *d = vp_deframer_new(VP_FRAME_MAX, 0);
		struct vp_frame frame;
		stream.data[bit / 8] ^= 1 << bit % 8;
		vp_deframer_feed(d, stream.data, stream.len);
		stream.data[bit / 8] ^= 1 << bit % 8;
		assert_true(vp_deframer_next(d, &frame));
		assert_int_equal(frame.type, 2);
	}
}

static void half_a_frame_of_an_earlier_connection_is_not_waited_for(void **state)
{
	static const uint8_t large[400];
	VP_AUTO_BUFFER stream = { 0 };
	vp_frame_pack(&stream, 1, 8, large, sizeof(large));
	stream.len = VP_FRAME_HEADER_SIZE + 3;
	vp_frame_pack(&stream, 2, 9, NULL, 0);
	VP_AUTO(vp_deframer_freep) struct vp_deframer *d = vp_deframer_new(VP_FRAME_MAX, 9);
	struct vp_frame frame;
	vp_deframer_feed(d, stream.data, stream.len);
	assert_true(vp_deframer_next(d, &frame));
	assert_int_equal(frame.type, 2);
}

static void a_frame_that_unpacks_past_the_limit_is_refused(void **state)
{
	g_autofree void *zeros = g_malloc0(VP_FRAME_MAX + 1);
	uint8_t packed[1024];
	struct vp_frame frame = { .compressed = true,
				  .stored = packed,
				  .stored_len = ZSTD_compress(packed, sizeof(packed), zeros,
							      VP_FRAME_MAX + 1, 1) };
	VP_AUTO(vp_deframer_freep) struct vp_deframer *d = vp_deframer_new(VP_FRAME_MAX, 0);
	struct vp_error err;
	assert_int_equal(vp_deframer_unpack(d, &frame, &(struct vp_cursor){ 0 }, &err), -EBADMSG);
	assert_non_null(strstr(err.message, "1 MiB"));
}

static void junk_is_tolerated_only_up_to_the_limit(void **state)
{
	for (size_t junk = 100; junk <= 101; junk++) {
		VP_AUTO_BUFFER stream = { 0 };
		vp_buffer_zeros(&stream, junk);
		vp_frame_pack(&stream, 1, 9, "late", 4);
		VP_AUTO(vp_deframer_freep) struct vp_deframer *d = vp_deframer_new(VP_FRAME_MAX, 0);
		vp_deframer_tolerate(d, 100);
		vp_deframer_feed(d, stream.data, stream.len);
		assert_int_equal(vp_deframer_next(d, &(struct vp_frame){ 0 }), junk == 100);
		assert_int_equal(vp_deframer_gave_up(d), junk == 101);
	}
}

RUN_TESTS(cmocka_unit_test(any_split_of_the_stream_gives_the_same_frames),
	  cmocka_unit_test(any_flipped_bit_loses_only_its_own_frame),
	  cmocka_unit_test(half_a_frame_of_an_earlier_connection_is_not_waited_for),
	  cmocka_unit_test(a_frame_that_unpacks_past_the_limit_is_refused),
	  cmocka_unit_test(junk_is_tolerated_only_up_to_the_limit))
