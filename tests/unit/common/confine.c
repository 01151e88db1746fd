/* tests/unit/base/helper.c tests a job that may open nothing. */
#include "common/confine.h"

#include "tests/unit/common/elf_fixture.h"

#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
	CONFINED = 1,
	READS_ITS_INPUT = 2,
	OPENS_PUBLIC_FILE = 4,
	OPENS_PRIVATE_FILE = 8,
	MAKES_SOCKET = 16,
	NO_NAMESPACE = 32,
};

static void open_private_file(void *fd)
{
	*(int *)fd = open("private", O_RDONLY);
}

/* Returns what a confined child of root can do. A new user namespace has no id for nobody. */
static int abilities(bool reads_files, bool in_namespace)
{
	if (geteuid())
		skip();
	shell("echo x >public; echo x >private; chmod 755 . public; chmod 600 private");
	const pid_t child = fork();
	if (child == 0) {
		if (in_namespace &&
		    (unshare(CLONE_NEWUSER) < 0 ||
		     vp_write_all(open("/proc/self/uid_map", O_WRONLY), "0 0 1", 5) < 0))
			_exit(NO_NAMESPACE);
		int input = -1;
		const bool is_confined =
			vp_confine(&(struct vp_confinement){ .name = "test-confine",
							     .open_inputs = open_private_file,
							     .context = &input,
							     .memory = 1 << 30,
							     .reads_files = reads_files });
		_exit((is_confined ? CONFINED : 0) |
		      (read(input, &(char){ 0 }, 1) == 1 ? READS_ITS_INPUT : 0) |
		      (open("public", O_RDONLY) >= 0 ? OPENS_PUBLIC_FILE : 0) |
		      (open("private", O_RDONLY) >= 0 ? OPENS_PRIVATE_FILE : 0) |
		      (socket(AF_UNIX, SOCK_STREAM, 0) >= 0 ? MAKES_SOCKET : 0));
	}
	int status;
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	if (WEXITSTATUS(status) == NO_NAMESPACE)
		skip();
	return WEXITSTATUS(status);
}

static void a_job_opens_at_most_the_files_that_everybody_can_read(void **state)
{
	assert_int_equal(abilities(false, false), CONFINED | READS_ITS_INPUT);
	assert_int_equal(abilities(true, false), CONFINED | READS_ITS_INPUT | OPENS_PUBLIC_FILE);
}

static void root_that_cannot_become_nobody_is_confined_only_if_it_opens_nothing(void **state)
{
	assert_int_equal(abilities(false, true), CONFINED | READS_ITS_INPUT);
	assert_false(abilities(true, true) & CONFINED);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(a_job_opens_at_most_the_files_that_everybody_can_read,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(
		  root_that_cannot_become_nobody_is_confined_only_if_it_opens_nothing,
		  enter_scratch, leave_scratch))
