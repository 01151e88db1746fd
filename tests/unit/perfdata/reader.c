#include "host/base/files.h"
#include "tests/unit/perfdata/made_up.h"

#include <fcntl.h>

static void keep_text(const struct vp_diagnostic *d, void *said)
{
	g_string_append(said, d->text);
}

static void make(struct vp_writer_options options, unsigned count, struct vp_buffer *bytes)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
	write_samples(h, options, count, bytes);
}

static void what_is_no_recording_is_explained(void **state)
{
	static const char *const cases[][2] = { { "", "is empty" },
						{ "2ELIFREP12345678", "byte order" },
						{ "some text, and more", "not a perf.data" },
						{ "PERFILE2 and no header",
						  "damaged or cut short" } };
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		struct vp_reader *r = NULL;
		struct vp_error err;
		struct vp_cursor bytes = vp_cursor_over(cases[i][0], strlen(cases[i][0]));
		assert_true(vp_reader_open_memory("in", bytes, &r, &err) < 0);
		assert_non_null(strstr(err.message, cases[i][1]));
	}
}

static void a_cut_recording_keeps_its_whole_records(void **state)
{
	for (unsigned is_cut = 0; is_cut < 2; is_cut++) {
		g_autoptr(GString) said = g_string_new(NULL);
		VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(0);
		VP_AUTO_BUFFER bytes = { 0 };
		write_samples(h, (struct vp_writer_options){ .stream = true }, 10, &bytes);
		if (is_cut)
			bytes.len--;
		else
			vp_buffer_zeros(&bytes, 64);
		vp_diagnostic_set_handler(keep_text, said);
		VP_AUTO(vp_reader_freep) struct vp_reader *r = open_bytes(&bytes);
		assert_int_equal(read_samples(r), 10 - is_cut);
		vp_diagnostic_set_handler(NULL, NULL);
		assert_non_null(strstr(said->str, is_cut ? "is cut short" : "text or zeros"));
	}
}

static void damage_is_named_by_its_offset(void **state)
{
	VP_AUTO_BUFFER bytes = { 0 };
	make((struct vp_writer_options){ 0 }, 10, &bytes);
	uint64_t offset = vp_load64(bytes.data + 40) + SAMPLE_SIZE;
	vp_store(bytes.data + offset, 1, 8);
	VP_AUTO(vp_reader_freep) struct vp_reader *r = open_bytes(&bytes);
	g_autofree char *where = g_strdup_printf("damaged at offset %" PRIu64, offset);
	struct vp_error err;
	unsigned count = 0;
	assert_int_equal(vp_reader_each(r, expect_next_time, &count, &err), -EBADMSG);
	assert_non_null(strstr(err.message, where));
}

static void peeking_and_reopening_take_nothing_away(void **state)
{
	VP_AUTO_BUFFER bytes = { 0 };
	make((struct vp_writer_options){ 0 }, 10, &bytes);
	VP_AUTO(vp_reader_freep) struct vp_reader *r = open_bytes(&bytes);
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	struct vp_cursor batch;
	struct vp_error err;
	assert_int_equal(vp_reader_peek(r, &batch, &err), 0);
	assert_int_equal(batch.left, 10 * SAMPLE_SIZE);
	assert_int_equal(read_samples(r), 10);
	assert_int_equal(vp_reader_reopen(r, &again, &err), 0);
	assert_int_equal(read_samples(again), 10);
}

static void perfs_own_records_bind_ids_and_name_events(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
	const struct vp_record index = RECORD(VP_RECORD_ID_INDEX, 1, FIRST_ID, 0, 0, 101, 100, 0),
			       update = RECORD(VP_RECORD_EVENT_UPDATE, 2, FIRST_ID, 'x'),
			       damaged = RECORD(VP_RECORD_ID_INDEX, 2, FIRST_ID),
			       sample = SAMPLE(1, 0);
	assert_true(vp_header_absorb(h, &index) && vp_header_absorb(h, &update));
	assert_false(vp_header_absorb(h, &damaged));
	assert_int_equal(vp_header_owner(h, &sample)->machine_pid, 100);
	assert_string_equal(vp_header_owner(h, &sample)->event->name, "x");
}

static void the_files_of_several_threads_come_in_order(void **state)
{
	g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
	static const char *const names[] = { "data", "data.0", "data.1" };
	VP_AUTO_BUFFER bytes = { 0 };
	make((struct vp_writer_options){ 0 }, 1, &bytes);
	struct vp_error err;
	for (unsigned i = 0; i < VP_COUNT(names); i++) {
		g_autofree char *path = g_build_filename(directory, names[i], NULL);
		assert_int_equal(vp_save_file(path, i ? SAMPLE(4 - i, i).data : bytes.data,
					      i ? SAMPLE_SIZE : bytes.len, &err),
				 0);
	}
	VP_AUTO(vp_reader_freep) struct vp_reader *r = NULL;
	assert_int_equal(vp_reader_follow(directory, &r, &err), -ENOTSUP);
	assert_int_equal(vp_reader_open(directory, &r, &err), 0);
	assert_int_equal(read_samples(r), 3);
	vp_remove_tree(directory);
	assert_int_equal(vp_reader_follow(directory, &r, &err), -EAGAIN);
}

struct growing {
	char *path;
	struct vp_cursor rest;
};

static void grow(struct growing *file)
{
	VP_AUTO(vp_closep)
	int fd = open(file->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	size_t len = MIN(file->rest.left, 37);
	assert_int_equal(vp_write_all(fd, vp_cursor_bytes(&file->rest, len), len), 0);
}

static void a_growing_file_is_followed_to_its_features(void **state)
{
	for (unsigned compress = 0; compress < 2; compress++) {
		VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(0);
		VP_AUTO_BUFFER bytes = { 0 };
		write_samples(h, (struct vp_writer_options){ .compress = compress }, 100, &bytes);
		/* As perf has it until the end: no size of the data, and the ids before it. */
		vp_store(bytes.data + 48, 0, 8);
		vp_store(bytes.data + vp_load64(bytes.data + 40) - 16, 0, 8);
		g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
		g_autofree char *path = g_build_filename(directory, "perf.data", NULL);
		g_autoptr(GString) said = g_string_new(NULL);
		struct growing file = { path, vp_buffer_cursor(&bytes) };
		VP_AUTO(vp_reader_freep) struct vp_reader *r = NULL;
		struct vp_error err;
		vp_diagnostic_set_handler(keep_text, said);
		unsigned samples = 0;
		while (file.rest.left) {
			grow(&file);
			if (r || vp_reader_follow(path, &r, &err) != -EAGAIN)
				assert_int_equal(
					vp_reader_each(r, expect_next_time, &samples, &err),
					-EAGAIN);
		}
		assert_int_equal(samples, 100);
		vp_diagnostic_set_handler(NULL, NULL);
		assert_string_equal(said->str, "");
		vp_remove_tree(directory);
	}
}

RUN_TESTS(cmocka_unit_test(what_is_no_recording_is_explained),
	  cmocka_unit_test(a_cut_recording_keeps_its_whole_records),
	  cmocka_unit_test(damage_is_named_by_its_offset),
	  cmocka_unit_test(peeking_and_reopening_take_nothing_away),
	  cmocka_unit_test(perfs_own_records_bind_ids_and_name_events),
	  cmocka_unit_test(the_files_of_several_threads_come_in_order),
	  cmocka_unit_test(a_growing_file_is_followed_to_its_features))
