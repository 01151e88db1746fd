/* A process's maps, and the files behind them, through /proc. */
#pragma once

#include "common/sideband.h"

/* vm.max_map_count is 1048576 on several distributions. */
#define VP_PROC_MAPS_MAX_LINES 1100000

typedef bool vp_map_visitor(struct vp_task_event *map, const struct vp_file_identity *identity,
			    void *context);

/* Visits the maps of a thread's process until `visit` returns false. The events have no time or
 * file. Returns true if it visited them all. */
bool vp_proc_maps_each(uint32_t tid, vp_map_visitor *visit, void *context);
/* Returns an O_PATH descriptor of the file that is mapped at `start`, or -1. It is right also for a
 * deleted file, or in a chroot. */
int vp_proc_open_mapped(uint32_t tid, uint64_t start, uint64_t end);
/* Returns an O_PATH descriptor of a thread's root directory, or -1. */
int vp_proc_open_root(uint32_t tid);
/* Returns a descriptor through which a thread's memory can be read, or -1. */
int vp_proc_open_memory(uint32_t tid);
/* Returns a descriptor of a copy of the agent's own vDSO, or -1. */
int vp_proc_copy_vdso(void);

/* Returns true if a map's name is that of a file without a path, as a memfd is. */
static inline bool vp_map_is_deleted(const char *name)
{
	return name[vp_path_len_undeleted(name)];
}
