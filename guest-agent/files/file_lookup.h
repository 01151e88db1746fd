/* Finds the file behind a map, and checks whether a file still has the bytes that ran.
 *
 * The kernel's record of a map gives a device, an inode and its generation. The agent opens the
 * file a little later, when the process may be gone and the inode reused or written over. A file is
 * accepted only if its identity matches and it cannot have changed since the map was made. */
#pragma once

#include "common/sideband.h"

#include <limits.h>

#define VP_LOOKUP_THREADS 4
/* A file's times come from a clock that lags by up to one tick of the kernel. */
#define VP_FILE_TIME_LAG 10000000ULL

struct vp_file_state {
	uint64_t device, inode, size;
	uint64_t mtime, ctime; /* nanoseconds of real time */
	uint32_t links, mode, owner;
};

/* What distinguishes two programs that have had the same inode. */
struct vp_file_content {
	struct vp_buildid id;
	uint32_t checksum; /* of both ends of a file without a build-id */
};

/* A map whose file is wanted. */
struct vp_map_query {
	struct vp_task_event map;
	struct vp_file_identity identity;
	/* The thread that made the map, another of its process, and two ancestors; or 0. */
	uint32_t threads[VP_LOOKUP_THREADS];
};

struct vp_found_file {
	int fd, root; /* O_PATH, or -1 */
	struct vp_file_state state;
	struct vp_file_content content;
	uint32_t generation;  /* 0 if unknown */
	uint64_t tmpfs_bytes; /* in use on its filesystem, if that is a container's tmpfs */
	bool foreign;	      /* it is in another mount namespace than the agent */
	char path[PATH_MAX];  /* as the agent sees it */
};

/* Fills `state` without asking a file server. Returns false if that fails. */
bool vp_file_state_read(int fd, struct vp_file_state *state);
/* Returns true if both states are of one inode, with nothing done to it in between. */
bool vp_file_state_equal(const struct vp_file_state *a, const struct vp_file_state *b);
/* Returns true if the file's last change came before `time`, on the protocol's clock, for sure. */
bool vp_file_settled_by(const struct vp_file_state *state, uint64_t time);
/* Returns the CRC-32 of up to `span` bytes at each end of a file's first `size` bytes. */
uint32_t vp_file_checksum(int fd, uint64_t size, uint64_t span);
/* Reads the build-id of an open file, or else its checksum. */
struct vp_file_content vp_file_content_read(int fd, uint64_t size);
/* Returns true if a file has the same bytes as it had before. */
bool vp_file_is_unchanged(const struct vp_file_state *before, const struct vp_file_content *had,
			  const struct vp_file_state *now, const struct vp_file_content *has);
/* Finds a map's file under the watchdog. On true the caller owns the descriptors in `found`. */
bool vp_file_lookup(const struct vp_map_query *query, struct vp_found_file *found);
/* Closes the descriptors that are left in `found`. */
void vp_found_file_clear(struct vp_found_file *found);
