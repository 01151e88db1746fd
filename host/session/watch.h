/* A session without end, cut into intervals: what `top` and `monitor` run.
 *
 * An interval closes with a reading of the counters, and ends a moment later, once perf's records
 * up to that reading have come. Its figures wait for no guest. Its stacks are made on demand, with
 * the names that are known by then, so the intervals of the last seconds are kept. */
#pragma once

#include "host/session/interval.h"
#include "host/session/session.h"

#define VP_INTERVALS_KEPT_FOR (8 * VP_SECOND)

/* The pointers are borrowed. */
struct vp_watch_setup {
	const struct vp_targets *targets;
	struct vp_vms_check check;
	struct vp_collect_options options;
	char **perf_argv;
	unsigned frequency; /* that those ask for */
	uint64_t first_interval, interval;
	bool gives_stacks;
};

/* Takes what a watch has recorded, in the form in which perf and the counters gave it. */
struct vp_watch_consumer {
	const struct vp_capture_store *captures;
	/* This call comes first. `preamble` is perf's stream up to its first record of the kernel.
	 */
	int (*begin)(void *context, struct vp_cursor preamble, uint64_t time, struct vp_error *err);
	/* Gets the kernel's records and the ends of rounds, about `max_bytes` at most at a time. */
	int (*take_records)(void *context, struct vp_cursor records, struct vp_error *err);
	size_t max_bytes;
	/* Gets each reading, but for those that close an interval. */
	int (*take_reading)(void *context, const struct vp_reading *reading, struct vp_error *err);
	int (*close_interval)(void *context, uint64_t time, struct vp_error *err);
	int (*end_interval)(void *context, const struct vp_reading *closing, struct vp_error *err);
	void *context;
};

struct vp_watch;

/* Starts perf and the search for VMs, and waits for neither. On success the caller owns `*out`. */
int vp_watch_start(const struct vp_watch_setup *setup, const struct vp_watch_consumer *consumer,
		   struct vp_watch **out, struct vp_error *err);
/* Ends perf, waits until every guest is as it was, and frees the watch. It accepts NULL. */
void vp_watch_free(struct vp_watch *w);
VP_DEFINE_FREEP(vp_watch)

/* Turns the main loop until an interval has ended, and then returns 1. Returns 0 at the deadline,
 * after an interrupt, or once a handler has returned 1. At a Ctrl-Z it leaves the guests before the
 * program stops, so that other runs can have them. It fails with -ETIMEDOUT if perf hangs. */
int vp_watch_step(struct vp_watch *w, uint64_t deadline, struct vp_error *err);

/* Returns the intervals of the last seconds, oldest first. A step may drop the oldest. */
const GPtrArray *vp_watch_intervals(const struct vp_watch *w);
/* Returns the newest of them, or NULL. */
struct vp_interval *vp_watch_latest(const struct vp_watch *w);
/* Returns the newest whose names a guest has had the time to report, or else the oldest. With 0 it
 * goes by the time that guests usually take. */
struct vp_interval *vp_watch_named(const struct vp_watch *w, uint32_t pid);
/* Returns the stacks of one of them, as vp_intervals_stacks() does. */
struct vp_stack_tree *vp_watch_stacks(struct vp_watch *w, const struct vp_interval *interval,
				      uint32_t pid);

/* These return parts of the watch. */
struct vp_session *vp_watch_session(const struct vp_watch *w);
struct vp_fleet *vp_watch_fleet(const struct vp_watch *w);
/* Returns what is known of the guest with that pid, or NULL. It lasts until the next step. */
const struct vp_guest *vp_watch_guest(const struct vp_watch *w, uint32_t pid);
/* Returns how well it can be named. */
enum vp_names vp_watch_names(const struct vp_watch *w, uint32_t pid);
