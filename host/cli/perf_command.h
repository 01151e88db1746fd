/* Builds the `perf record` command from the user's options and the defaults that guests need. */
#pragma once

#include "host/base/base.h"

struct vp_perf_command {
	GPtrArray *options; /* a value is a word of its own */
	GPtrArray *workload;
	char *output; /* the value of an -o among the options, which is not passed on; or NULL */
	bool has_target, has_event, has_clock, compresses;
	bool mediated_pmu;
};

/* Returns an empty command for this host. */
struct vp_perf_command vp_perf_command_new(void);
/* Frees what the command holds. */
void vp_perf_command_clear(struct vp_perf_command *command);
/* Takes one of perf's options from the NULL-ended `words`, and returns how many words that was. */
unsigned vp_perf_command_take(struct vp_perf_command *command, char *const *words);
/* Fails if the installed perf refuses the options or lacks an event, and warns if the profile
 * would not show guests. It records nothing, so it can run before any guest is touched. */
int vp_perf_command_check(const struct vp_perf_command *command, bool with_exits,
			  struct vp_error *err);
/* Returns the whole NULL-ended argument list, which the caller frees with g_strfreev(). */
char **vp_perf_command_argv(const struct vp_perf_command *command, const char *perf,
			    const char *output, bool with_exits);
