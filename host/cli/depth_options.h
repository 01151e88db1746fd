/* The options of `record` and `capture` that say how much the guests report. */
#pragma once

#include "host/cli/cli.h"

struct vp_depth {
	gboolean kernel_only, guest_stacks, whole_files;
	char *stack_rate;
	uint32_t stack_hz; /* set by vp_depth_check() */
};

#define VP_DEPTH_OPTIONS(depth)                                                                  \
	VP_FLAG("kernel-only", 0, &(depth)->kernel_only, "Do not follow the guests' processes"), \
		VP_FLAG("guest-stacks", 0, &(depth)->guest_stacks,                               \
			"Let the guests sample their own call stacks"),                          \
		VP_TEXT("stack-rate", 0, &(depth)->stack_rate,                                   \
			"Sample stacks this often a second on each busy vCPU (199)", "HZ"),      \
		VP_FLAG("fetch-binaries", 0, &(depth)->whole_files,                              \
			"Bring programs and kernel text, for perf annotate")

/* Refuses options that do not go together, and works out the rate of stacks. */
int vp_depth_check(struct vp_depth *depth, struct vp_error *err);
/* For following the guests. */
struct vp_collect_options vp_depth_options(const struct vp_depth *depth,
					   const struct vp_guest_options *guests);
