/* Watches a host for as long as it is left to: the engine of `top` and `monitor`.
 *
 *   perf ─► sampler ─┬─► window ─► figures, and on demand stacks
 *   counters ────────┤      ▲
 *   guests ─► fleet ─┼──────┘
 *                    └─► ring ─► a profile, made by another process
 *
 * One thread calls vp_watch_step() in a loop. Only the talk with guests and with libvirt is done in
 * other threads, so neither can hold up the figures. */
#pragma once

#include "host/session/window.h"

/* The pointers are borrowed. */
struct vp_watch_setup {
	const struct vp_targets *targets;
	struct vp_vms_check check;
	struct vp_collect_options options;
	char **perf_argv;
	unsigned frequency; /* that those ask for */
	const char *ring;   /* an absolute path */
	uint64_t keep, size;
	uint64_t first_interval, interval;
	bool gives_stacks;
	bool outlasts_host; /* the ring may be read after the host has booted again */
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
int vp_watch_start(const struct vp_watch_setup *setup, struct vp_watch **out, struct vp_error *err);
/* Ends perf, and waits until every guest is as it was. The ring stays. It accepts NULL. */
void vp_watch_free(struct vp_watch *w);
VP_DEFINE_FREEP(vp_watch)

/* Works until an interval has ended, and then returns 1. Returns 0 at the deadline, after an
 * interrupt, or once `fd` is readable; that may be -1. At a Ctrl-Z it leaves the guests before the
 * program stops, so that other runs can have them. It fails with -ETIMEDOUT if perf hangs. */
int vp_watch_step(struct vp_watch *w, int fd, uint64_t deadline, struct vp_error *err);

/* Has the ring keep a profile that ends at that time, as far as its size allows. VP_FOREVER ends
 * that. */
void vp_watch_keep_for(struct vp_watch *w, uint64_t until);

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
const struct vp_fleet *vp_watch_fleet(const struct vp_watch *w);
/* Returns what is known of the guest with that pid, or NULL. It lasts until the next step. */
const struct vp_guest *vp_watch_guest(const struct vp_watch *w, uint32_t pid);
/* Returns how well it can be named. */
enum vp_names vp_watch_names(const struct vp_watch *w, uint32_t pid);
/* These return the size of the ring, and the time that it holds. */
uint64_t vp_watch_ring_bytes(const struct vp_watch *w);
uint64_t vp_watch_kept(const struct vp_watch *w);
/* Returns when the ring begins. */
uint64_t vp_watch_oldest(const struct vp_watch *w);
/* Returns whether its size has made it hold less than the kept time. */
bool vp_watch_is_short(const struct vp_watch *w);
