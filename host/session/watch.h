/* Watches a host for as long as it is left to: the engine of `top` and `monitor`.
 *
 *   perf ─► sampler ─┬─► window ─► figures, and on demand stacks
 *   counters ────────┤      ▲
 *   guests ─► fleet ─┼──────┘
 *                    └─► a consumer, such as the recorder
 *
 * One thread calls vp_watch_step() in a loop. Only the talk with guests and with libvirt is done in
 * other threads, so neither can hold up the figures. */
#pragma once

#include "host/session/window.h"

/* A guest reports what ran, the file is asked for, and its symbols come, each by the next poll. So
 * a sample usually has its name after this long. */
#define VP_TIME_FOR_NAMES (2 * VP_SECOND)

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
	int (*begin)(void *context, struct vp_header *header, struct vp_cursor preamble,
		     const struct vp_reading *reading, struct vp_error *err);
	/* Gets the kernel's records and the ends of rounds. */
	int (*take_records)(void *context, struct vp_cursor records, struct vp_error *err);
	/* An interval closes at `time`, and ends once its last records have come. */
	int (*close_interval)(void *context, uint64_t time, struct vp_error *err);
	int (*end_interval)(void *context, const struct vp_reading *reading, struct vp_error *err);
	/* Gets the readings of the slower paces. */
	int (*take_reading)(void *context, const struct vp_reading *reading, struct vp_error *err);
	void *context;
};

/* How well the code in a guest can be named just now. */
enum vp_names {
	VP_NAMES_NOT_ASKED,
	VP_NAMES_COMING,
	VP_NAMES_NONE,
	VP_NAMES_KERNEL,
	VP_NAMES_ALL,
};

struct vp_watch;

/* Starts perf and the look for VMs, and waits for neither. On success the caller owns `*out`. */
int vp_watch_start(const struct vp_watch_setup *setup, const struct vp_watch_consumer *consumer, struct vp_watch **out, struct vp_error *err);
/* Ends perf, and waits until every guest is as it was. It accepts NULL. */
void vp_watch_free(struct vp_watch *w);
VP_DEFINE_FREEP(vp_watch)

/* Turns the main loop until an interval has ended, and then returns 1. Returns 0 at the deadline,
 * after an interrupt, or once a handler has returned 1. At a Ctrl-Z it leaves the guests before the
 * program stops, so that other runs can have them. It fails with -ETIMEDOUT if perf hangs. */
int vp_watch_step(struct vp_watch *w, uint64_t deadline, struct vp_error *err);

/* Returns the time up to which all of perf's records have come. */
uint64_t vp_watch_complete_up_to(const struct vp_watch *w);
/* Returns the windows of the last seconds, oldest first. A step may drop the oldest. */
const GPtrArray *vp_watch_windows(const struct vp_watch *w);
/* Returns the newest of them, or NULL. */
struct vp_window *vp_watch_latest(const struct vp_watch *w);
/* Returns the newest whose names a guest has had the time to tell, or else the oldest. With 0 it
 * goes by the time that guests usually take. */
struct vp_window *vp_watch_named(const struct vp_watch *w, uint32_t pid);
/* Returns the stacks of one of them, as vp_windows_stacks() does. */
struct vp_stack_tree *vp_watch_stacks(struct vp_watch *w, const struct vp_window *window,
				      uint32_t pid);

/* Returns the VMs. */
struct vp_fleet *vp_watch_fleet(const struct vp_watch *w);
/* Returns what is known of the guest with that pid, or NULL. It lasts until the next step. */
const struct vp_guest *vp_watch_guest(const struct vp_watch *w, uint32_t pid);
/* Returns how well it can be named. */
enum vp_names vp_watch_names(const struct vp_watch *w, uint32_t pid);
