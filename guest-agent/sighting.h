/* Finds the file behind a process's map. No call can block the agent. */
#pragma once

#include "common/buildid.h"
#include "guest-agent/jit.h"

#include <limits.h>
#include <sys/stat.h>

struct vp_sighting {
	uint32_t pid;
	uint64_t start, end; /* of the map */
	char path[PATH_MAX];

	int fd, directory; /* O_PATH, or -1 */
	struct stat state, directory_state;
	struct vp_buildid id;
	struct vp_jit_process process;
};

void vp_sighting_clear(struct vp_sighting *s);

/* These two give the descriptor and state of a regular file: the one that is mapped, or the one
 * that is now at `path`, if anybody may read it. */
bool vp_sight_mapped(struct vp_sighting *s);
bool vp_sight_by_path(struct vp_sighting *s);
/* Adds that file's build-id and path, and the process's root as the directory. */
bool vp_sight_details(struct vp_sighting *s);
/* Gives the process, its /tmp as the directory, and its perf map if it has one yet. */
bool vp_sight_jit(struct vp_sighting *s);
