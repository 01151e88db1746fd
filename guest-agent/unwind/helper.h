/* The process that unwinds. It runs without privilege, and can open nothing: the agent sends it
 * requests over a socket, one in each packet. It answers each VP_UNWIND_SAMPLE, in their order,
 * with the used part of a vp_unwound. */
#pragma once

#include "guest-agent/unwind/unwind.h"

#include <sys/types.h>

#define VP_UNWIND_MAX_MAPS 2048
#define VP_UNWIND_MAX_CHAIN 1024 /* bytes */
#define VP_UNWIND_MAX_FILES 2048
#define VP_UNWIND_MAX_STACK (60U << 10) /* a perf record has at most 64 KiB */

enum vp_unwind_request_kind {
	VP_UNWIND_ADD_PROGRAM, /* these three come with a readable descriptor */
	VP_UNWIND_ADD_JITDUMP,
	VP_UNWIND_ADD_MEMORY, /* of a process that has anonymous code */
	VP_UNWIND_DROP_FILE,
	VP_UNWIND_SAMPLE, /* the maps follow, then the chain, and then the stack */
};

struct vp_unwind_request {
	uint32_t kind;
	uint32_t file;	 /* for a sample, the process's jitdump */
	uint64_t memory; /* the number under which its memory was added */
	uint64_t sampled_at, asked_at;
	uint64_t abi, map_count, chain_size;
	uint64_t sampled[VP_UNWIND_REGISTERS];
};

/* Starts a confined child that serves requests until the socket ends, and returns its pid or -1.
 * The child keeps the number of the file that it is reading in `*reading`, which must be shared
 * memory, so that the agent knows which file to blame if the child hangs or dies. */
pid_t vp_unwind_helper_start(int socket, volatile uint32_t *reading);
