#include "host/base/helper.h"

#include "common/confine.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define HELPER(name, function)                                                                    \
	static const struct vp_helper_job job = { "test-helper", function, 50 * VP_MS, 1 << 20 }; \
	VP_AUTO(vp_helper_clear) struct vp_helper name = { .job = &job }

static uint64_t ask(struct vp_helper *helper, const char *request)
{
	VP_AUTO_BUFFER reply = { 0 };
	assert_int_equal(vp_helper_call(helper, vp_cursor_over(request, strlen(request) + 1), NULL,
					0, &reply),
			 0);
	assert_int_equal(reply.len, sizeof(uint64_t));
	return vp_load64(reply.data);
}

static int failure_of(struct vp_helper *helper, const char *request)
{
	VP_AUTO_BUFFER reply = { 0 };
	return vp_helper_call(helper, vp_cursor_over(request, strlen(request) + 1), NULL, 0,
			      &reply);
}

/* Each call is harmless, and gives another errno or none where it is allowed. The raw calls keep a
 * sanitizer's wrappers out of the result. */
static long attempt(const char *what)
{
	if (!strcmp(what, "open"))
		return syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDONLY);
	if (!strcmp(what, "socket"))
		return syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0);
	if (!strcmp(what, "exec"))
		return syscall(SYS_execve, "", NULL, NULL);
	if (!strcmp(what, "clone"))
		return syscall(SYS_clone, CLONE_SIGHAND, 0, 0, 0, 0);
	if (!strcmp(what, "signal"))
		return syscall(SYS_kill, INT32_MAX, 0);
	if (!strcmp(what, "unlink"))
		return syscall(SYS_unlinkat, AT_FDCWD, "", 0);
	const size_t size = !strcmp(what, "5 GiB") ? 5ULL << 30 : 1 << 20;
	return syscall(SYS_mmap, NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void report_errno(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	vp_buffer_le64(reply, attempt(vp_cursor_string(&request)) == -1 ? (uint64_t)errno : 0);
}

static void a_forbidden_call_fails_in_a_helper_and_nowhere_else(void **state)
{
	HELPER(helper, report_errno);
	const char *const forbidden[] = { "open", "socket", "exec", "clone", "signal", "unlink" };
	for (size_t i = 0; i < VP_COUNT(forbidden); i++) {
		assert_int_equal(ask(&helper, forbidden[i]), EPERM);
		assert_true(attempt(forbidden[i]) >= 0 || errno != EPERM);
	}
	assert_int_equal(ask(&helper, "1 MiB"), 0);
	assert_int_equal(ask(&helper, "5 GiB"), ENOMEM);
}

static void count_descriptors(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	uint64_t count = 0;
	for (int fd = 0; fd < 1024; fd++)
		count += lseek(fd, 0, SEEK_CUR) >= 0 || errno != EBADF;
	vp_buffer_le64(reply, count);
}

static void a_helper_has_only_its_socket_and_the_descriptors_of_the_call(void **state)
{
	HELPER(helper, count_descriptors);
	VP_AUTO(vp_closep) int file = memfd_create("file", 0);
	VP_AUTO_BUFFER reply = { 0 };
	assert_int_equal(vp_helper_call(&helper, vp_cursor_over(NULL, 0), (int[]){ file, -1, file },
					3, &reply),
			 0);
	assert_int_equal(vp_load64(reply.data), 3);
	assert_int_equal(ask(&helper, ""), 1);
}

/* Returns the status of the one process with a name among the descendants of `pid`, or NULL. */
static char *find_status(const char *pid, const char *name)
{
	g_autofree char *path = g_strdup_printf("/proc/%s/status", pid);
	g_autofree char *list = g_strdup_printf("/proc/%s/task/%s/children", pid, pid);
	g_autofree char *status = NULL, *children = NULL;
	if (!g_file_get_contents(path, &status, NULL, NULL) ||
	    !g_file_get_contents(list, &children, NULL, NULL))
		return NULL;
	if (strstr(status, name))
		return g_steal_pointer(&status);
	char *found = NULL;
	for (char *rest = children, *child; !found && (child = strsep(&rest, " ")) && *child;)
		found = find_status(child, name);
	return found;
}

static void the_kernel_sees_a_helper_without_privileges(void **state)
{
	HELPER(helper, count_descriptors);
	ask(&helper, "");
	g_autofree char *own = g_strdup_printf("%d", getpid());
	g_autofree char *status = find_status(own, "test-helper");
	const uid_t user = geteuid() ? geteuid() : VP_NOBODY;
	g_autofree char *users = g_strdup_printf("Uid:\t%u\t%u\t%u\t%u\n", user, user, user, user);
	const char *const lines[] = { users, "CapPrm:\t0000000000000000\n",
				      "CapEff:\t0000000000000000\n", "NoNewPrivs:\t1\n",
				      "Seccomp:\t2\n" };
	assert_non_null(status);
	for (size_t i = 0; i < VP_COUNT(lines); i++)
		assert_non_null(strstr(status, lines[i]));
}

static void misbehave(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	static uint64_t calls;
	const char *how = vp_cursor_string(&request);
	if (!strcmp(how, "crash"))
		__builtin_trap();
	for (volatile bool spins = !strcmp(how, "spin"); spins;)
		continue;
	vp_buffer_le64(reply, ++calls);
	vp_buffer_zeros(reply, strcmp(how, "flood") ? 0 : 1 << 20);
}

static void a_helper_that_fails_is_replaced_by_a_new_process(void **state)
{
	HELPER(helper, misbehave);
	const char *const faults[] = { "crash", "spin", "flood" };
	for (size_t i = 0; i < VP_COUNT(faults); i++) {
		assert_int_equal(ask(&helper, ""), 1);
		assert_int_equal(ask(&helper, ""), 2);
		assert_int_equal(failure_of(&helper, faults[i]), -EPIPE);
	}
}

static void a_helper_that_is_killed_while_idle_fails_no_call(void **state)
{
	HELPER(helper, misbehave);
	assert_int_equal(ask(&helper, ""), 1);
	g_autofree char *own = g_strdup_printf("%d", getpid());
	g_autofree char *status = find_status(own, "test-helper");
	assert_non_null(status);
	pid_t pid = (pid_t)g_ascii_strtoll(strstr(status, "\nPid:") + strlen("\nPid:"), NULL, 10);
	assert_true(pid > 1);
	assert_int_equal(kill(pid, SIGKILL), 0);
	assert_int_equal(poll(&(struct pollfd){ .fd = helper.socket }, 1, -1), 1);
	assert_int_equal(ask(&helper, ""), 1);
}

static void echo_file(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	vp_read_fd(fds[1], SIZE_MAX, reply);
	vp_buffer_put(reply, request.at, request.left);
}

static void a_large_request_and_a_descriptor_arrive_in_their_places(void **state)
{
	HELPER(helper, echo_file);
	VP_AUTO(vp_closep) int file = memfd_create("file", 0);
	assert_int_equal(vp_pwrite_all(file, "file ", 5, 0), 0);
	g_autofree char *request = g_strnfill(900000, 'x');
	g_autofree char *expected = g_strconcat("file ", request, NULL);
	VP_AUTO_BUFFER reply = { 0 };
	assert_int_equal(vp_helper_call(&helper, vp_cursor_over(request, strlen(request)),
					(int[]){ -ENOENT, file }, 2, &reply),
			 0);
	assert_true(!strcmp(vp_buffer_text(&reply), expected));
}

RUN_TESTS(cmocka_unit_test(a_forbidden_call_fails_in_a_helper_and_nowhere_else),
	  cmocka_unit_test(a_helper_has_only_its_socket_and_the_descriptors_of_the_call),
	  cmocka_unit_test(the_kernel_sees_a_helper_without_privileges),
	  cmocka_unit_test(a_helper_that_fails_is_replaced_by_a_new_process),
	  cmocka_unit_test(a_helper_that_is_killed_while_idle_fails_no_call),
	  cmocka_unit_test(a_large_request_and_a_descriptor_arrive_in_their_places))
