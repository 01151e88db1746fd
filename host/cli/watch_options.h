/* The options that `top` and `monitor` share, and the start of their watch. */
#pragma once

#include "host/cli/amounts.h"
#include "host/session/watch.h"

struct vp_watch_options {
	struct vp_guest_options guests;
	char *interval, *frequency, *event, *cpus;
	gboolean kernel_only, call_graphs;
};

#define VP_WATCH_OPTIONS(o, interval_help, frequency_help)                                       \
	VP_TEXT("interval", 0, &(o)->interval, interval_help, "TIME"),                           \
		VP_TEXT("freq", 'F', &(o)->frequency, frequency_help, "HZ"),                     \
		VP_TEXT("event", 'e', &(o)->event, "The event that samples the CPU, as in perf", \
			"EVENT"),                                                                \
		VP_TEXT("cpu", 'C', &(o)->cpus, "Sample these CPUs, isolated ones too", "LIST"), \
		VP_FLAG("call-graph", 'g', &(o)->call_graphs, "Sample the host's call stacks"),  \
		VP_FLAG("kernel-only", 0, &(o)->kernel_only,                                     \
			"Do not follow the guests' processes")

/* Frees what the options hold. */
void vp_watch_options_clear(struct vp_watch_options *o);

/* Checks the options, and fills in `setup` from them. That holds the default interval and frequency
 * before, and afterwards a `perf_argv` for the caller to free. */
int vp_watch_options_apply(const struct vp_watch_options *o, struct vp_watch_setup *setup,
			   struct vp_error *err);
/* For --dry-run. */
int vp_watch_print_access(const struct vp_watch_options *o, const struct vp_watch_setup *setup,
			  struct vp_error *err);
