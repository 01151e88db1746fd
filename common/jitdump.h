/* Reads the jitdump file in which a JIT logs its code: tools/perf/Documentation/
 * jitdump-specification.txt in Linux. Unlike a perf map it has times, so that an address can have
 * one name after another. */
#pragma once

#include "common/buffer.h"

/* Of a longer log, the newest are kept. */
#define VP_MAX_CODE_LOADS (1U << 19)

struct vp_jitdump_input {
	int fd;
	uint32_t pid; /* of the process, in its own namespace */
	int memory;   /* its /proc/PID/mem, or -1 */
	/* Converts a timestamp to the protocol's clock. It returns 0 for one that the process
	 * cannot have taken. `is_counter` says that it counts CPU cycles and not CLOCK_MONOTONIC.
	 */
	uint64_t (*to_time)(const void *context, uint64_t timestamp, bool is_counter);
	const void *context;
};

/* From `time` on, these addresses hold a function, or with an empty name code that is unknown. */
struct vp_code_load {
	uint64_t time, start, size;
	const char *name;
};

/* Returns true if a map's path has the name that process `pid` would give to its jitdump, or with a
 * `pid` of 0 any process. */
bool vp_jitdump_is_named_for(const char *path, uint32_t pid);
/* Appends the file's code to `loads`, as the list of CODE_LOADS, oldest first. If its times cannot
 * be converted, or `to_time` is NULL, it appends the lines of a perf map to `untimed` instead.
 * Returns false if some code was left out at a limit. */
bool vp_jitdump_read(const struct vp_jitdump_input *input, struct vp_buffer *loads,
		     struct vp_buffer *untimed);

/* CODE_LOADS is a piece of a list of these. */
void vp_code_load_encode(const struct vp_code_load *m, struct vp_buffer *out);
bool vp_code_load_decode(struct vp_cursor *c, struct vp_code_load *m);
