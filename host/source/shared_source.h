/* How a run asks for files of a guest that another run follows. */
#pragma once

#include <stdint.h>

/* The pipe beside the shared captures that takes these requests. */
#define VP_REQUESTS_PIPE "requests"

struct vp_shared_request {
	uint32_t pid, file;
	uint64_t priority;
};
