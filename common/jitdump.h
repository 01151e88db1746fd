/* Reads the jitdump file in which a JIT logs its code: tools/perf/Documentation/
 * jitdump-specification.txt in Linux. Unlike a perf map it has times, so that an address can have
 * one name after another. */
#pragma once

#include "common/buffer.h"

/* If a log has more loads than this, the newest are kept. */
#define VP_MAX_CODE_LOADS (1U << 19)

/* A record begins with its u32 kind, its u32 size and its u64 timestamp. */
enum vp_jitdump_kind {
	VP_JITDUMP_LOAD = 0,
	VP_JITDUMP_MOVE = 1,
	VP_JITDUMP_UNWINDING = 4,
};

struct vp_jitdump_header {
	uint32_t size, pid;
	uint64_t flags;
};

/* A load, or a move. */
struct vp_jitdump_code {
	uint64_t timestamp, start, size, index;
	uint64_t moved_from; /* 0 in a load */
	uint32_t pid;
};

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

/* Reads the start of a file. Returns false if it is not that of a jitdump. */
bool vp_jitdump_header_decode(struct vp_cursor c, struct vp_jitdump_header *out);
/* Reads a load or a move, from its timestamp up to its name. Returns false if it is cut short or
 * covers no address. */
bool vp_jitdump_code_decode(struct vp_cursor *c, uint32_t kind, struct vp_jitdump_code *out);
/* Returns true if a map's path has the name that process `pid` would give to its jitdump, or with a
 * `pid` of 0 any process. */
bool vp_jitdump_is_named_for(const char *path, uint32_t pid);
/* Appends the file's code to `loads`, as the list of CODE_LOADS, oldest first. If its times cannot
 * be converted, it appends the lines of a perf map to `untimed` instead.
 * Returns false if some code was left out at a limit. */
bool vp_jitdump_read(const struct vp_jitdump_input *input, struct vp_buffer *loads,
		     struct vp_buffer *untimed);

/* CODE_LOADS is a piece of a list of these. */
void vp_code_load_encode(const struct vp_code_load *m, struct vp_buffer *out);
bool vp_code_load_decode(struct vp_cursor *c, struct vp_code_load *m);
