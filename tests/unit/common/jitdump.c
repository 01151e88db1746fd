#include "common/jitdump.h"
#include "tests/unit/unit.h"

#include <sys/mman.h>

#define PID 7
#define SIZE 0x20
#define OTHER_CLOCK 1000000

static void put_header(struct vp_buffer *dump, uint32_t pid, uint64_t flags)
{
	const uint32_t words[] = { 0x4a695444, 1, 40, 62, 0, pid, 0, 0 };
	vp_buffer_put(dump, words, sizeof(words));
	vp_buffer_le64(dump, flags);
}

static void put_prefix(struct vp_buffer *dump, uint32_t kind, size_t size, uint64_t time)
{
	vp_buffer_le32(dump, kind);
	vp_buffer_le32(dump, size);
	vp_buffer_le64(dump, time);
}

/* The function's index is the first letter of its name, and so is each byte of its code. */
static void put_load_of(struct vp_buffer *dump, uint32_t pid, uint64_t time, uint64_t start,
			const char *name)
{
	const uint64_t words[] = { pid, start, start, SIZE, (uint64_t)name[0] };
	put_prefix(dump, 0, 56 + strlen(name) + 1 + SIZE, time);
	vp_buffer_put(dump, words, sizeof(words));
	vp_buffer_string(dump, name);
	memset(vp_buffer_room(dump, SIZE), name[0], SIZE);
	dump->len += SIZE;
}

static void put_load(struct vp_buffer *dump, uint64_t time, uint64_t start, const char *name)
{
	put_load_of(dump, PID, time, start, name);
}

static void put_move(struct vp_buffer *dump, uint64_t time, uint64_t from, uint64_t to,
		     uint64_t index)
{
	const uint64_t words[] = { PID, to, from, to, SIZE, index };
	put_prefix(dump, 1, 64, time);
	vp_buffer_put(dump, words, sizeof(words));
}

static uint64_t to_time(const void *context, uint64_t timestamp, bool is_counter)
{
	return timestamp == OTHER_CLOCK ? 0 : is_counter ? timestamp / 2 : timestamp;
}

static int file_of(const void *bytes, size_t len)
{
	int fd = memfd_create("test", MFD_CLOEXEC);
	assert_int_equal(vp_write_all(fd, bytes, len), 0);
	return fd;
}

/* Loads are written as TIME:START=NAME, and the end of all names as TIME:0=. */
static void assert_read(const struct vp_buffer *dump, int memory, const char *expected)
{
	VP_AUTO(vp_closep) int fd = file_of(dump->data, dump->len);
	VP_AUTO_BUFFER loads = { 0 };
	VP_AUTO_BUFFER untimed = { 0 };
	assert_true(vp_jitdump_read(&(struct vp_jitdump_input){ fd, PID, memory, to_time, NULL },
				    &loads, &untimed));
	g_autoptr(GString) text = g_string_new(vp_buffer_text(&untimed));
	struct vp_code_load load;
	for (struct vp_cursor c = vp_buffer_cursor(&loads); c.left;) {
		assert_true(vp_code_load_decode(&c, &load));
		assert_int_equal(load.size, load.start ? SIZE : UINT64_MAX);
		g_string_append_printf(text, "%s%" PRIu64 ":%" PRIx64 "=%s", text->len ? " " : "",
				       load.time, load.start, load.name);
	}
	assert_string_equal(text->str, expected);
}

#define DUMP(name)                   \
	VP_AUTO_BUFFER name = { 0 }; \
	put_header(&(name), PID, 0)

static void loads_come_in_the_order_of_their_times_and_other_records_are_skipped(void **state)
{
	DUMP(dump);
	put_load(&dump, 20, 0x100, "b\n");
	put_prefix(&dump, 4, 24, 15);
	vp_buffer_le64(&dump, 0);
	put_load(&dump, 10, 0x100, "a");
	put_load_of(&dump, PID + 1, 30, 0x100, "of a forked child");
	vp_buffer_zeros(&dump, 100);
	assert_read(&dump, -1, "10:100=a 20:100=b?");
}

static void a_move_takes_its_name_along_only_from_where_that_lay(void **state)
{
	DUMP(dump);
	put_load(&dump, 1, 0x100, "a");
	put_load(&dump, 2, 0x200, "b");
	put_move(&dump, 3, 0x100, 0x300, 'a');
	put_move(&dump, 4, 0x300, 0x400, 'a');
	put_move(&dump, 5, 0x500, 0x600, 'b');
	assert_read(&dump, -1, "1:100=a 2:200=b 3:100= 3:300=a 4:300= 4:400=a 5:500= 5:600=");
}

static void the_header_says_which_clock_and_whose_file_it_is(void **state)
{
	const struct {
		uint32_t pid, flags;
		const char *expected;
	} cases[] = { { PID, 1, "5:100=a" }, { PID, 2, "100 20 a\n" }, { PID + 1, 0, "" } };
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		VP_AUTO_BUFFER dump = { 0 };
		put_header(&dump, cases[i].pid, cases[i].flags);
		put_load(&dump, 10, 0x100, "a");
		assert_read(&dump, -1, cases[i].expected);
	}
}

static void one_time_of_another_clock_makes_it_a_perf_map(void **state)
{
	DUMP(dump);
	put_load(&dump, 1, 0x100, "a");
	put_load(&dump, OTHER_CLOCK, 0x100, "b");
	assert_read(&dump, -1, "100 20 a\n100 20 b\n");
}

static void all_names_end_where_the_file_is_damaged(void **state)
{
	DUMP(dump);
	put_load(&dump, 1, 0x100, "a");
	put_prefix(&dump, 0, 8, 2);
	put_load(&dump, 3, 0x100, "b");
	assert_read(&dump, -1, "1:100=a 1:0=");
}

static void a_record_that_is_half_written_counts_as_far_as_it_goes(void **state)
{
	DUMP(dump);
	put_load(&dump, 1, 0x100, "name");
	dump.len -= SIZE;
	assert_read(&dump, -1, "1:100=name 1:0=");
	dump.len--;
	assert_read(&dump, -1, "1:100= 1:0=");
}

static void past_the_end_of_an_unfinished_file_the_memory_decides(void **state)
{
	DUMP(dump);
	put_load(&dump, 1, 0x100, "a");
	put_load(&dump, 2, 0x200, "b");
	put_prefix(&dump, 2, 100, 3);
	char bytes[0x300];
	memset(bytes, 'b', sizeof(bytes));
	bytes[0x210] = '!';
	VP_AUTO(vp_closep) int memory = file_of(bytes, sizeof(bytes));
	assert_read(&dump, memory, "1:100=a 2:200=b 2:0= 2:200=b");
}

static void without_the_memory_only_the_stubs_of_cpython_keep_their_names_there(void **state)
{
	DUMP(dump);
	put_load(&dump, 1, 0x100, "py::a");
	size_t first = dump.len;
	put_load(&dump, 2, 0x200, "b");
	dump.len--;
	assert_read(&dump, -1, "1:100=py::a 2:200=b 2:0=");
	dump.len = first;
	put_load(&dump, 2, 0x200, "py::b");
	dump.len--;
	assert_read(&dump, -1, "1:100=py::a 2:200=py::b");
}

static void a_file_that_ends_with_a_block_of_stdio_is_unfinished(void **state)
{
	DUMP(dump);
	put_load(&dump, 1, 0x100, "a");
	put_prefix(&dump, 2, 4096 - dump.len, 2);
	vp_buffer_zeros(&dump, 4096 - dump.len);
	assert_read(&dump, -1, "1:100=a 1:0=");
}

static void a_running_jit_that_reuses_addresses_is_always_checked(void **state)
{
	DUMP(dump);
	put_load(&dump, 1, 0x100, "a");
	put_load(&dump, 2, 0x100, "b");
	char bytes[0x200];
	memset(bytes, 'c', sizeof(bytes));
	VP_AUTO(vp_closep) int memory = file_of(bytes, sizeof(bytes));
	assert_read(&dump, memory, "1:100=a 2:100=b 2:0=");
}

static void of_too_many_loads_the_newest_are_kept(void **state)
{
	DUMP(dump);
	const uint64_t count = VP_MAX_CODE_LOADS / 2 + 10;
	for (uint64_t time = 1; time <= count; time++)
		put_load(&dump, time, 0x100, "a");
	VP_AUTO(vp_closep) int fd = file_of(dump.data, dump.len);
	VP_AUTO_BUFFER loads = { 0 };
	assert_false(vp_jitdump_read(&(struct vp_jitdump_input){ fd, PID, -1, to_time, NULL },
				     &loads, NULL));
	struct vp_cursor c = vp_buffer_cursor(&loads);
	struct vp_code_load first, last = { 0 };
	vp_code_load_decode(&c, &first);
	while (c.left)
		vp_code_load_decode(&c, &last);
	assert_int_equal(first.time, 12);
	assert_int_equal(last.time, count);
}

static void a_jitdump_is_known_by_its_name(void **state)
{
	assert_true(vp_jitdump_is_named_for("/tmp/jit-7.dump", 7));
	assert_true(vp_jitdump_is_named_for("/a/jit-8.dump (deleted)", 0));
	assert_false(vp_jitdump_is_named_for("/tmp/jit-8.dump", 7));
	assert_false(vp_jitdump_is_named_for("/jit-7.dump/libc.so", 0));
	assert_false(vp_jitdump_is_named_for("/tmp/jit-7.dump.so", 0));
	assert_false(vp_jitdump_is_named_for("/tmp/jit-.dump", 0));
}

RUN_TESTS(cmocka_unit_test(loads_come_in_the_order_of_their_times_and_other_records_are_skipped),
	  cmocka_unit_test(a_move_takes_its_name_along_only_from_where_that_lay),
	  cmocka_unit_test(the_header_says_which_clock_and_whose_file_it_is),
	  cmocka_unit_test(one_time_of_another_clock_makes_it_a_perf_map),
	  cmocka_unit_test(all_names_end_where_the_file_is_damaged),
	  cmocka_unit_test(a_record_that_is_half_written_counts_as_far_as_it_goes),
	  cmocka_unit_test(past_the_end_of_an_unfinished_file_the_memory_decides),
	  cmocka_unit_test(without_the_memory_only_the_stubs_of_cpython_keep_their_names_there),
	  cmocka_unit_test(a_file_that_ends_with_a_block_of_stdio_is_unfinished),
	  cmocka_unit_test(a_running_jit_that_reuses_addresses_is_always_checked),
	  cmocka_unit_test(of_too_many_loads_the_newest_are_kept),
	  cmocka_unit_test(a_jitdump_is_known_by_its_name))
