/* Builds the `perf record` command from the user's options and the defaults that guests need. */
#pragma once

#include "host/base/base.h"

struct vp_perf_command {
	GPtrArray *options; /* a value is a word of its own */
	GPtrArray *workload;
	bool has_target, has_event, has_clock, compresses;
};

struct vp_perf_command vp_perf_command_new(void);
void vp_perf_command_clear(struct vp_perf_command *command);
/* Takes one of perf's options from the NULL-ended `words`, and returns how many words that was. */
unsigned vp_perf_command_take(struct vp_perf_command *command, char *const *words);
/* The whole NULL-ended argument list. */
char **vp_perf_command_argv(const struct vp_perf_command *command, const char *perf,
			    const char *output, bool with_exits);
