/* A process's executable maps, and the files behind them, through /proc. */
#pragma once

#include "common/messages.h"

/* Visits them until `visit` returns false. The events have no time or file. */
void vp_proc_maps_each(uint32_t pid, bool (*visit)(struct vp_task_event *map, void *context),
		       void *context);
/* These return a descriptor, or -1. The first is right also for a deleted file, or in a chroot. */
int vp_proc_open_mapped(uint32_t pid, uint64_t start, uint64_t end);
int vp_proc_open_root(uint32_t pid);
int vp_proc_copy_vdso(void);
/* Tells the roots of processes apart; 0 if the process is gone. It cannot block. */
uint64_t vp_proc_root_key(uint32_t pid);
