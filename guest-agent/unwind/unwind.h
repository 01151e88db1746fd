/* Walks a copy of a user stack, from the sampled registers to the outermost frame. Every step is
 * proven, and the stack is cut where none can be.
 *
 * A step follows the file's own description of the frame where there is one: .eh_frame, the frame
 * sizes of Go, or .debug_frame. A JIT may describe its frames in a jitdump. infer.h has the
 * steps for code without a description, and chain.h those past the end of the copy.
 *
 * Code can be described wrongly, and a JIT's can change before it is read. So if the steps after an
 * inferred one run into nonsense, all that came from it is dropped. Every step but that out of a
 * signal handler goes up the stack. A stack that stays unfinished also loses its callers from the
 * first that follows no call. */
#pragma once

#include "guest-agent/unwind/jit.h"
#include "guest-agent/unwind/scan_cache.h"
#include "guest-agent/unwind/state.h"

#define VP_UNWIND_MAX_FRAMES 4096

/* An executable map. */
struct vp_unwind_map {
	uint64_t start, end, offset;
	uint64_t file; /* 0 for anonymous code */
};

/* The process's memory, from which a JIT's code is read. */
struct vp_unwind_memory {
	int fd;	     /* -1 if it is not to be had */
	uint64_t id; /* no file and no other process has it */
	uint64_t sampled_at, now;
	/* If it is not NULL, it is called with the input's context before `fd` is read. */
	void (*will_read)(void *context);
};

struct vp_unwind_input {
	const struct vp_unwind_arch *arch;
	const uint64_t *sampled; /* the registers, in perf's order */
	struct vp_cursor stack;
	const struct vp_unwind_map *maps; /* in the order of their addresses */
	size_t map_count;
	/* Gives the table of a file, or NULL if it is no ELF file, as a JIT's memory file is not.
	 * Returns false if the file's bytes are not to be had. */
	bool (*find_table)(void *context, uint64_t file, struct vp_unwind_table **out);
	void *context;
	struct vp_unwind_jit *jit; /* NULL if the process has no jitdump */
	struct vp_cursor chain;	   /* the kernel's return addresses, as u64 */
	struct vp_unwind_memory memory;
	struct vp_scan_cache *scans;
};

struct vp_unwound {
	uint32_t depth;
	uint32_t finished; /* 1 if the last frame is the entry of the program or thread */
	/* Leaf first. A caller's address is the last byte of its call, which is within its function
	 * also if the call never returns. */
	uint64_t frames[VP_UNWIND_MAX_FRAMES];
};

/* Fills `out` with the frames that can be found. */
void vp_unwind(const struct vp_unwind_input *input, struct vp_unwound *out);
