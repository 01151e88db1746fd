/* The life of a `monitor`: it recovers what the last one has left, records until it is interrupted,
 * has profiles written as they become due, and keeps its exports up to date. */
#pragma once

#include "host/recorder/triggers.h"

/* The recorder knows no output format, so its caller supplies them. */
struct vp_monitor_hooks {
	/* Adds the latest interval to the metrics, and appends all of them. */
	void (*format_metrics)(void *context, const struct vp_recorder *recorder, uint64_t profiles,
			       GString *out);
	/* Appends the pprof file of an interval. */
	void (*format_pprof)(void *context, struct vp_watch *watch,
			     const struct vp_interval *interval, struct vp_buffer *out);
	/* Is called now and then once the start is over, so that progress can be taken down. */
	void (*end_progress)(void);
	void *context;
};

/* The pointers are borrowed. */
struct vp_monitor_setup {
	struct vp_watch_setup watch;
	struct vp_recorder_setup recorder;
	struct vp_trigger_setup triggers;	    /* its `watch` and `recorder` are filled in */
	const char *metrics_path, *pprof_directory; /* each may be NULL */
	struct vp_monitor_hooks hooks;
};

/* Makes SIGUSR2 wait for vp_monitor_run(). Call this before any thread starts. */
void vp_monitor_block_signal(void);
/* Runs until an interrupt or a failure. After a failure the ring stays, and the error says how to
 * save it. */
int vp_monitor_run(const struct vp_monitor_setup *setup, struct vp_error *err);
