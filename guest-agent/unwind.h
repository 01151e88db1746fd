/* Walks a copy of a user stack, from the sampled registers to the outermost frame.
 *
 * A step follows the file's own description of the frame where there is one: .eh_frame, or the
 * frame sizes of Go. Elsewhere it has to infer the caller: from a jitdump, which may be out of
 * date, from the shape of a known stub, or from the frame pointer. An inferred return address must
 * lie in executable memory, and in a file it must follow a call that can have led to this code. If
 * the described steps after it then run into nonsense, the inference was wrong, and all that came
 * from it is dropped. Every step but that out of a signal handler goes up the stack. A stack that
 * stays unfinished also loses its callers from the first that follows no call.
 *
 * Go runs some code on a second stack, so the goroutine's own is not in the copy. There the walk
 * goes on with the return addresses that the kernel has found by frame pointers. */
#pragma once

#include "guest-agent/unwind_jit.h"
#include "guest-agent/unwind_state.h"

#define VP_UNWIND_MAX_FRAMES 4096

/* An executable map. */
struct vp_unwind_map {
	uint64_t start, end, offset;
	uint64_t file; /* 0 for anonymous code */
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
