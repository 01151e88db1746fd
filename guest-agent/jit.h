/* Finds the perf map of a process, which that process controls. */
#pragma once

#include "common/proc_stat.h"

#include <sys/types.h>

struct vp_jit_process {
	uint32_t own_pid; /* inside its container */
	uid_t owner;
	struct vp_process_start start;
};

bool vp_jit_process_read(uint32_t pid, struct vp_jit_process *process);
/* An O_PATH descriptor, or -1 unless the map is a file that the process could have written. */
int vp_jit_map_open(const struct vp_jit_process *process, int tmp_fd);
