#include "common/frame.h"
#include "common/messages.h"
#include "common/symtab.h"
#include "common/text.h"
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

static void build_ids_keep_their_length(void **state)
{
	for (size_t len = 1; len <= VP_BUILDID_MAX; len++) {
		VP_AUTO_BUFFER note = { 0 };
		vp_buffer_le32(&note, 4);
		vp_buffer_le32(&note, len);
		vp_buffer_le32(&note, 3);
		vp_buffer_string(&note, "GNU");
		vp_buffer_put(&note, "abcdefghijklmnopqrst", len);
		vp_buffer_align(&note, 4);
		struct vp_buildid id = vp_buildid_from_notes(note.data, note.len);
		VP_AUTO_BUFFER wire = { 0 };
		vp_buildid_encode(&id, &wire);
		struct vp_cursor c = vp_buffer_cursor(&wire);
		id = vp_buildid_decode(&c);
		assert_int_equal(strlen(vp_buildid_hex(&id).text), 2 * len);
		assert_memory_equal(id.bytes, "abcdefghijklmnopqrst", len);
	}
}

static void a_symbol_table_reads_back_as_it_was_written(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *written = vp_symtab_new();
	VP_AUTO(vp_symtab_freep) struct vp_symtab *read = NULL;
	for (int i = 0; i < 2000; i++) {
		g_autofree char *name = g_strdup_printf("f%d", i);
		vp_symtab_add(written, g_rand_int(random) % 100000, g_rand_int(random) % 200, name,
			      strlen(name));
	}
	vp_symtab_finish(written);
	VP_AUTO_BUFFER wire = { 0 };
	vp_symtab_encode(written, &wire);
	assert_int_equal(vp_symtab_decode(vp_buffer_cursor(&wire), &read, &(struct vp_error){ "" }),
			 0);
	assert_true(vp_symtab_count(read) > 1900);
	for (uint64_t address = 0; address < 100300; address++) {
		const struct vp_symbol *a = vp_symtab_find(written, address),
				       *b = vp_symtab_find(read, address);
		assert_string_equal(a ? vp_symtab_name(written, a) : "",
				    b ? vp_symtab_name(read, b) : "");
	}
}

static void a_task_event_that_is_cut_anywhere_is_refused(void **state)
{
	const struct vp_task_event sent = { VP_TASK_MAP, 1,    2,    3,	     4, UINT64_MAX,
					    1ULL << 47,	 4096, 8192, "name", 0 };
	VP_AUTO_BUFFER wire = { 0 };
	vp_task_event_encode(&sent, &wire);
	struct vp_task_event got;
	for (size_t len = 0; len <= wire.len; len++)
		assert_int_equal(vp_task_event_decode(
					 &(struct vp_cursor){ .at = wire.data, .left = len }, &got),
				 len == wire.len);
	assert_true(got.time == sent.time && got.start == sent.start && got.parent_tid == 3 &&
		    got.file == 4);
}

static void terminal_controls_are_defused_and_text_is_kept(void **state)
{
	char text[] = "caf\xc3\xa9 \x1b[2J\n\xc2\x9b\xff\x7f.";
	vp_text_defuse(text, strlen(text));
	assert_string_equal(text, "caf\xc3\xa9 ?[2J?????.");
}

RUN_TESTS(cmocka_unit_test(any_split_of_the_stream_gives_the_same_frames),
	  cmocka_unit_test(any_flipped_bit_loses_only_its_own_frame),
	  cmocka_unit_test(half_a_frame_of_an_earlier_connection_is_not_waited_for),
	  cmocka_unit_test(a_frame_that_unpacks_past_the_limit_is_refused),
	  cmocka_unit_test(build_ids_keep_their_length),
	  cmocka_unit_test(a_symbol_table_reads_back_as_it_was_written),
	  cmocka_unit_test(a_task_event_that_is_cut_anywhere_is_refused),
	  cmocka_unit_test(terminal_controls_are_defused_and_text_is_kept))
