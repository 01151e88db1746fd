#include "common/io.h"

#include "common/cleanup.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

int vp_write_all(int fd, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = write(fd, (const uint8_t *)data + done, len - done);
		if (n < 0 && errno != EINTR)
			return -errno;
		done += n > 0 ? (size_t)n : 0;
	}
	return 0;
}

int vp_pwrite_all(int fd, const void *data, size_t len, uint64_t offset)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = pwrite(fd, (const uint8_t *)data + done, len - done,
				   (off_t)(offset + done));
		if (n < 0)
			return -errno;
		done += (size_t)n;
	}
	return 0;
}

int vp_pread_all(int fd, void *data, size_t len, uint64_t offset)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = pread(fd, (uint8_t *)data + done, len - done, (off_t)(offset + done));
		if (n <= 0)
			return n < 0 ? -errno : -ENODATA;
		done += (size_t)n;
	}
	return 0;
}

int vp_read_fd(int fd, size_t limit, struct vp_buffer *out)
{
	const size_t step = 32768;
	for (out->len = 0; out->len <= limit;) {
		ssize_t n = read(fd, vp_buffer_room(out, step), step);
		if (n == 0)
			return 0;
		if (n < 0 && errno != EINTR)
			return -errno;
		out->len += n > 0 ? (size_t)n : 0;
	}
	return -EFBIG;
}

int vp_read_file(const char *path, size_t limit, struct vp_buffer *out)
{
	out->len = 0;
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : vp_read_fd(fd, limit, out);
}

int vp_reopen_regular(int path_fd)
{
	struct stat st;
	if (fstat(path_fd, &st) < 0 || !S_ISREG(st.st_mode))
		return -EINVAL;
	char link[32];
	snprintf(link, sizeof(link), "/proc/self/fd/%d", path_fd);
	/* The file's owner can hold a lease, which would stall a blocking open. */
	int fd = open(link, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return fd < 0 ? -errno : fd;
}

/* Without openat2(), which came with Linux 5.6, no link is followed at all. */
static int walk_without_links(int root_fd, const char *path)
{
	char copy[PATH_MAX], *rest = NULL;
	snprintf(copy, sizeof(copy), "%s", path);
	VP_AUTO(vp_closep) int at = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);
	for (char *name = strtok_r(copy, "/", &rest); name && at >= 0;
	     name = strtok_r(NULL, "/", &rest)) {
		int next =
			strcmp(name, "..") ? openat(at, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
		close(at);
		at = next;
	}
	return vp_take_fd(&at);
}

int vp_find_in_root(int root_fd, const char *path)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
	if (fd < 0 && (errno == ENOSYS || errno == EPERM || errno == EAGAIN))
		fd = walk_without_links(root_fd, path);
	return fd;
}

int vp_open_in_root(int root_fd, const char *path)
{
	VP_AUTO(vp_closep) int fd = vp_find_in_root(root_fd, path);
	return fd < 0 ? -ENOENT : vp_reopen_regular(fd);
}

uint64_t vp_clock_ns(clockid_t clock)
{
	struct timespec now = { 0 };
	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * VP_SECOND + (uint64_t)now.tv_nsec;
}
