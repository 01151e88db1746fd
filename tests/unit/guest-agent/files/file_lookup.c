#include "tests/unit/guest-agent/fixture.h"

#include <sys/syscall.h>

static bool has_statx = true;

/* Stands in for the C library's, which on a kernel without the call knows no AT_STATX_DONT_SYNC. */
int statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *buf)
{
	if (has_statx || !(flags & AT_STATX_DONT_SYNC))
		return (int)syscall(SYS_statx, dirfd, path, flags, mask, buf);
	errno = EINVAL;
	return -1;
}

static bool is_found(struct vp_map_query query)
{
	VP_AUTO(vp_found_file_clear) struct vp_found_file found = { .fd = -1, .root = -1 };
	return vp_file_lookup(&query, &found);
}

static void the_file_of_an_ended_process_is_found_by_its_path(void **state)
{
	shell("echo one >a");
	assert_true(is_found(ran("a")));
	has_statx = false;
	assert_true(is_found(ran("a")));
	has_statx = true;
	shell("chmod 600 a");
	assert_false(is_found(ran("a")));
}

static void a_file_that_changed_after_it_ran_is_not_taken(void **state)
{
	static const char *const changes[] = { "echo two >a", "rm a; echo two >a",
					       "echo two >b; mv b a",
					       "cp -p a old; echo two >a; touch -r old a", "rm a" };
	for (size_t i = 0; i < VP_COUNT(changes); i++) {
		shell("echo one >a");
		struct vp_map_query query = ran("a");
		query.identity.generation = 0; /* as on tmpfs and overlayfs */
		shell(changes[i]);
		assert_false(is_found(query));
	}
}

static void another_generation_or_device_is_not_taken(void **state)
{
	shell("echo one >a");
	struct vp_map_query other_device = ran("a"), reused = other_device;
	other_device.identity.minor++;
	assert_false(is_found(other_device));
	if (!reused.identity.generation++)
		skip();
	assert_false(is_found(reused));
}

static void a_file_that_is_still_mapped_is_found_after_it_was_deleted(void **state)
{
	if (geteuid())
		skip();
	shell("echo one >a");
	VP_AUTO(vp_closep) int fd = open("a", O_RDONLY | O_CLOEXEC);
	struct vp_map_query query = ran("a");
	void *address = mmap(NULL, query.map.len, PROT_READ, MAP_PRIVATE, fd, 0);
	query.map.start = (uintptr_t)address;
	query.threads[0] = (uint32_t)getpid();
	shell("rm a; echo two >a");
	assert_true(is_found(query));
	munmap(address, query.map.len);
	assert_false(is_found(query));
}

static void a_change_in_the_middle_of_a_large_file_without_build_id_shows(void **state)
{
	shell("truncate -s 2M a");
	settle("a");
	VP_AUTO(vp_closep) int fd = open("a", O_RDWR | O_CLOEXEC);
	struct vp_file_state before, unlinked, written;
	vp_file_state_read(fd, &before);
	struct vp_file_content had = vp_file_content_read(fd, before.size);
	unlink("a");
	vp_file_state_read(fd, &unlinked);
	assert_true(vp_file_is_unchanged(&before, &had, &unlinked, &had));
	vp_pwrite_all(fd, "x", 1, 1 << 20);
	vp_file_state_read(fd, &written);
	struct vp_file_content has = vp_file_content_read(fd, before.size);
	assert_false(vp_file_is_unchanged(&before, &had, &written, &has));
}

RUN_TESTS(cmocka_unit_test_setup_teardown(the_file_of_an_ended_process_is_found_by_its_path, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(a_file_that_changed_after_it_ran_is_not_taken, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(another_generation_or_device_is_not_taken, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(a_file_that_is_still_mapped_is_found_after_it_was_deleted,
					  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(
		  a_change_in_the_middle_of_a_large_file_without_build_id_shows, set_up, tear_down))
