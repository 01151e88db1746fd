/* When a process was started, from /proc/PID/stat. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct vp_process_start {
	uint64_t ticks;	    /* since boot; with the pid, it identifies the process */
	uint64_t real_time; /* ns */
};

/* Fills in when a process started. Returns false if there is no such process. */
bool vp_process_start_read(uint32_t pid, struct vp_process_start *start);
