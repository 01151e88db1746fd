/* Builds the `perf record` command from the user's options and the defaults that guests need. */
#pragma once

#include "host/base/isolation.h"

struct vp_perf_command {
	GPtrArray *options; /* a value is a word of its own */
	GPtrArray *workload;
	char *output; /* the value of an -o among the options, which is not passed on; or NULL */
	char *exit_filter; /* for KVM's tracepoints, or NULL; the command owns it */
	bool has_target, has_event, has_clock, has_ring_size, compresses;
	bool is_quiet;
	bool has_narrow_target; /* it is other than -a */
	bool splits_cycles;	/* the default is one event for guests and one for the host */

	/* What the host is like. */
	bool mediated_pmu;
	struct vp_isolation isolation;
};

/* Returns an empty command for this host. */
struct vp_perf_command vp_perf_command_new(void);
/* Frees what the command holds. */
void vp_perf_command_clear(struct vp_perf_command *command);
/* Takes one of perf's options from the NULL-ended `words`, and returns how many words that was. */
unsigned vp_perf_command_take(struct vp_perf_command *command, char *const *words);
/* Makes the recording end after that time. Call it once the workload is complete. A workload that
 * is cut short ends with the status of timeout(1), VP_WORKLOAD_TIMED_OUT. */
void vp_perf_command_set_duration(struct vp_perf_command *command, uint64_t ns);
#define VP_WORKLOAD_TIMED_OUT 124
/* Returns the kernel's limit as a value for -F, or "max" if it is unknown. The caller frees it. */
char *vp_perf_highest_frequency(void);
/* Fails if the installed perf refuses the options or lacks an event, and warns if the profile
 * would not show guests. It records nothing, so it can run before any guest is touched. */
int vp_perf_command_check(const struct vp_perf_command *command, bool with_exits,
			  struct vp_error *err);
/* Returns the whole NULL-ended argument list, which the caller frees with g_strfreev(). It prints
 * a note if the list leaves isolated CPUs out. */
char **vp_perf_command_argv(const struct vp_perf_command *command, const char *perf,
			    const char *output, bool with_exits);
/* Returns NULL-ended words as a line for a shell, which the caller frees. */
char *vp_shell_words(const char *const *words);
