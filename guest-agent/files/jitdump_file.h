/* Opens the jitdump of a process. A JIT shows where that file is by mapping it as executable. */
#pragma once

#include "guest-agent/files/jit.h"

struct vp_jitdump_file {
	int fd;			    /* O_PATH; -1 if there is none, or none any more */
	struct vp_file_state state; /* when it was found, or when its program ended */
	int64_t monotonic_offset;   /* of the process's time namespace */
	bool has_ended;
};

/* Finds the file of a map under the watchdog. On true the caller owns `out->fd`. `process` is the
 * perf map of the same process, which need not exist. */
bool vp_jitdump_file_find(const struct vp_map_query *query, const struct vp_perf_map *process,
			  struct vp_jitdump_file *out);
/* Reads the clocks if that is due. It is to be called often while there is a jitdump. */
void vp_jitdump_file_tick(void);
/* Notes that the program has ended, so that later writes to the file are not attributed to it. */
void vp_jitdump_file_end(struct vp_jitdump_file *dump);
/* Returns a descriptor of the process's memory, or -1 if it has ended. It can block. */
int vp_jitdump_file_open_memory(const struct vp_jitdump_file *dump,
				const struct vp_perf_map *process);
/* Does what vp_jitdump_read() does, with the file open as `readable`. It is for the parser's child.
 */
bool vp_jitdump_file_read(const struct vp_jitdump_file *dump, const struct vp_perf_map *process,
			  int readable, int memory, struct vp_buffer *loads,
			  struct vp_buffer *untimed);
