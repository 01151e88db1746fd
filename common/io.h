/* File access that finishes what it starts. These return a negative errno without a message. */
#pragma once

#include "common/buffer.h"

#include <time.h>

#define VP_MS 1000000ULL
#define VP_SECOND 1000000000ULL

/* Writes all the bytes. */
int vp_write_all(int fd, const void *data, size_t len);
/* Writes all the bytes at an offset. */
int vp_pwrite_all(int fd, const void *data, size_t len, uint64_t offset);
/* Reads exactly `len` bytes at an offset. Fails with -ENODATA if the file ends first. */
int vp_pread_all(int fd, void *data, size_t len, uint64_t offset);
/* Replaces the buffer's contents with the rest of a file. Fails with -EFBIG past `limit`. */
int vp_read_fd(int fd, size_t limit, struct vp_buffer *out);
/* Like vp_read_fd(), for the file at a path. */
int vp_read_file(const char *path, size_t limit, struct vp_buffer *out);
/* Opens what an O_PATH descriptor refers to, if that is a regular file. It waits for no lease. */
int vp_reopen_regular(int path_fd);
/* Returns an O_PATH descriptor, or -1, as if `root_fd` were the root: no link or ".." leads out of
 * it. */
int vp_find_in_root(int root_fd, const char *path);
/* Opens what vp_find_in_root() finds, if it is a regular file. */
int vp_open_in_root(int root_fd, const char *path);
/* Returns a clock's time in nanoseconds. */
uint64_t vp_clock_ns(clockid_t clock);

/* Returns the time on the clock of every timestamp in the protocol. */
static inline uint64_t vp_now(void)
{
	return vp_clock_ns(CLOCK_MONOTONIC_RAW);
}
