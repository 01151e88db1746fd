#include "common/io.h"

#include "tests/unit/common/elf_fixture.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void what_was_written_reads_back_up_to_a_limit(void **state)
{
	VP_AUTO(vp_closep) int fd = open("f", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	assert_int_equal(vp_write_all(fd, "abcd", 4), 0);
	assert_int_equal(vp_pwrite_all(fd, "XY", 2, 3), 0);
	char bytes[3];
	assert_int_equal(vp_pread_all(fd, bytes, 3, 2), 0);
	assert_memory_equal(bytes, "cXY", 3);
	assert_int_equal(vp_pread_all(fd, bytes, 3, 3), -ENODATA);
	VP_AUTO_BUFFER all = { 0 };
	assert_int_equal(vp_read_file("f", 4, &all), -EFBIG);
	assert_int_equal(vp_read_file("f", 5, &all), 0);
	assert_string_equal(vp_buffer_text(&all), "abcXY");
}

static void failures_give_their_errno(void **state)
{
	VP_AUTO(vp_closep) int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
	VP_AUTO_BUFFER all = { 0 };
	assert_int_equal(vp_write_all(full, "x", 1), -ENOSPC);
	assert_int_equal(vp_pwrite_all(full, "x", 1, 0), -ENOSPC);
	assert_int_equal(vp_read_file("missing", 1, &all), -ENOENT);
	assert_int_equal(vp_read_file(".", 1, &all), -EISDIR);
	assert_int_equal(vp_read_file("/dev/zero", 100000, &all), -EFBIG);
}

static void make_tree(void)
{
	shell("mkdir -p root/d; printf o >f; printf i >root/f; printf d >root/d/f; mkfifo "
	      "root/fifo;"
	      "ln -s /f root/absolute; ln -s ../../f root/d/relative");
}

/* Returns the first byte of a file in the tree, or 0. */
static int first_byte(const char *path)
{
	VP_AUTO(vp_closep) int root = open("root", O_PATH | O_CLOEXEC);
	VP_AUTO(vp_closep) int fd = vp_open_in_root(root, path);
	uint8_t byte;
	return vp_pread_all(fd, &byte, 1, 0) == 0 ? byte : 0;
}

static void no_path_leads_out_of_a_root_or_to_a_fifo(void **state)
{
	make_tree();
	assert_int_equal(first_byte("/d/f"), 'd');
	assert_int_equal(first_byte("absolute"), 'i');
	assert_int_not_equal(first_byte("d/relative"), 'o');
	assert_int_not_equal(first_byte("../f"), 'o');
	assert_int_equal(first_byte("fifo"), 0);
}

static void a_kernel_without_openat2_follows_no_link(void **state)
{
	make_tree();
	struct sock_filter old_kernel[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat2, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	pid_t child = fork();
	if (!child) {
		prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
		prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ VP_COUNT(old_kernel), old_kernel });
		_exit(first_byte("/d/f") != 'd' || first_byte("absolute") || first_byte("../f"));
	}
	int status = -1;
	waitpid(child, &status, 0);
	assert_int_equal(status, 0);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(what_was_written_reads_back_up_to_a_limit, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(failures_give_their_errno, enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(no_path_leads_out_of_a_root_or_to_a_fifo, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(a_kernel_without_openat2_follows_no_link, enter_scratch,
					  leave_scratch))
