#include "tests/unit/guest-agent/fixture.h"

#include <stdio.h>
#include <sys/resource.h>

static unsigned open_descriptors(void)
{
	VP_AUTO(vp_closedirp) DIR *list = opendir("/proc/self/fd");
	unsigned count = 0;
	while (readdir(list))
		count++;
	return count;
}

/* Sweeps as if some seconds had passed, and returns how many files were released. */
static unsigned sweep_after(struct fixture *f, uint64_t seconds)
{
	VP_AUTO_BUFFER released = { 0 };
	vp_files_sweep(f->files, vp_now() + seconds * VP_SECOND, &released);
	unsigned count = 0;
	uint32_t number;
	for (struct vp_cursor c = vp_buffer_cursor(&released); c.left; count++)
		assert_true(vp_released_decode(&c, &number) && !vp_files_get(f->files, number));
	return count;
}

/* A file that cannot be opened takes a number too, and is quick to make. */
static struct vp_held_file *unreachable(struct fixture *f, unsigned number)
{
	char name[16];
	snprintf(name, sizeof(name), "[%u]", number);
	return identify(f, (struct vp_map_query){ .map.name = name });
}

static void a_file_keeps_its_number_until_it_is_written_over(void **state)
{
	struct fixture *f = *state;
	shell("echo one >a");
	struct vp_map_query first = ran("a");
	struct vp_held_file *one = identify(f, first);
	assert_int_equal(one->kind, VP_FILE_ELF);
	assert_ptr_equal(identify(f, ran("a")), one);
	shell("echo two >a");
	struct vp_held_file *two = identify(f, ran("a"));
	assert_true(two != one && two->kind == VP_FILE_ELF);
	/* The record of a map can be read after the file has changed. */
	assert_int_equal(identify(f, first)->kind, VP_FILE_GONE);
}

static void a_build_with_the_same_id_and_other_names_is_another_file(void **state)
{
	struct fixture *f = *state;
	link_library(SIZED(one, 16), "", "objcopy --redefine-sym one=two a b; objcopy a");
	struct vp_held_file *one = identify(f, ran("a"));
	shell("cat b >a");
	struct vp_held_file *two = identify(f, ran("a"));
	assert_true(vp_buildid_equal(&one->content.id, &two->content.id));
	assert_int_equal(one->state.size, two->state.size);
	assert_ptr_not_equal(one, two);
}

static void a_served_file_is_closed_soon_and_forgotten_late(void **state)
{
	struct fixture *f = *state;
	shell("echo one >a");
	unsigned before = open_descriptors();
	struct vp_held_file *file = identify(f, ran("a"));
	assert_true(open_descriptors() > before);
	vp_files_mark_served(f->files, file);
	assert_int_equal(sweep_after(f, 4), 0);
	assert_int_equal(open_descriptors(), before);
	assert_ptr_equal(identify(f, ran("a")), file);
	assert_int_equal(sweep_after(f, 100), 0);
	assert_int_equal(sweep_after(f, 301), 1);
}

static void a_file_that_is_not_asked_for_goes_once_it_is_unused_and_the_host_is_idle(void **state)
{
	struct fixture *f = *state;
	shell("echo one >a; echo two >b");
	unsigned before = open_descriptors();
	struct vp_held_file *running = vp_file_ref(identify(f, ran("a")));
	identify(f, ran("b"));
	vp_files_note_fetching(f->files, vp_now() + 50 * VP_SECOND);
	assert_int_equal(sweep_after(f, 30), 0);
	assert_int_equal(sweep_after(f, 60), 1);
	vp_file_unref(running);
	assert_int_equal(sweep_after(f, 90), 1);
	assert_int_equal(open_descriptors(), before);
	assert_int_equal(notices(f, ""), 0);
}

static void the_descriptors_of_ended_programs_are_bounded_and_a_loss_is_reported(void **state)
{
	struct fixture *f = *state;
	struct rlimit limit;
	getrlimit(RLIMIT_NOFILE, &limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 20, limit.rlim_max });
	vp_files_free(f->files);
	f->files = vp_files_new(&f->port);
	setrlimit(RLIMIT_NOFILE, &limit);
	shell("for i in $(seq 0 39); do echo $i >$i; done");
	unsigned before = open_descriptors();
	for (unsigned i = 0; i < 40; i++) {
		g_autofree char *name = g_strdup_printf("%u", i);
		identify(f, ran(name));
		if (i < 20)
			continue;
		unlink(name);
		vp_files_note_fetching(f->files, vp_now() + 1000 * VP_SECOND);
		assert_int_equal(sweep_after(f, 2ULL * (i - 19)), 0);
		assert_int_equal(open_descriptors(), before + 10 + 1); /* with the root */
		assert_int_equal(notices(f, "the agent holds at most 10"), i >= 30);
	}
}

static void deleted_files_pin_a_bounded_number_of_bytes(void **state)
{
	struct fixture *f = *state;
	shell("truncate -s 100M a b");
	struct vp_held_file *older = identify(f, ran("a")), *newer = identify(f, ran("b"));
	shell("rm a b");
	vp_files_sweep(f->files, older->used_at + 4 * VP_SECOND, &(struct vp_buffer){ 0 });
	assert_true(older->fd < 0 && newer->fd >= 0);
	assert_int_equal(notices(f, "/a, stay unnamed"), 1);
}

static void at_the_limit_known_files_are_still_named_and_room_comes_back(void **state)
{
	struct fixture *f = *state;
	shell("echo one >a; echo two >b; echo three >c");
	struct vp_held_file *known = vp_file_ref(identify(f, ran("a")));
	uint64_t began = identify(f, ran("b"))->used_at;
	unsigned count = 2;
	while (unreachable(f, count))
		count++;
	assert_int_equal(count, 65536);
	assert_null(identify(f, ran("c")));
	assert_ptr_equal(identify(f, ran("a")), known);
	assert_int_equal(notices(f, "past the limit of 65536 files"), 1);
	VP_AUTO_BUFFER released = { 0 };
	vp_files_sweep(f->files, began + 19 * VP_SECOND, &released);
	assert_int_equal(notices(f, "keeps only the last 16384 files"), 1);
	assert_int_equal(identify(f, ran("c"))->kind, VP_FILE_ELF);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(a_file_keeps_its_number_until_it_is_written_over, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(a_build_with_the_same_id_and_other_names_is_another_file,
					  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(a_served_file_is_closed_soon_and_forgotten_late, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(
		  a_file_that_is_not_asked_for_goes_once_it_is_unused_and_the_host_is_idle, set_up,
		  tear_down),
	  cmocka_unit_test_setup_teardown(
		  the_descriptors_of_ended_programs_are_bounded_and_a_loss_is_reported, set_up,
		  tear_down),
	  cmocka_unit_test_setup_teardown(deleted_files_pin_a_bounded_number_of_bytes, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(
		  at_the_limit_known_files_are_still_named_and_room_comes_back, set_up, tear_down))
