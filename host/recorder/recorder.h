/* Keeps the last stretch of a watch in a ring on disk, within a time and a size. It consumes the
 * watch's raw records and readings, and gives the fleet a place for its captures. */
#pragma once

#include "host/recorder/ring.h"
#include "host/session/watch.h"

struct vp_recorder_setup {
	const char *ring; /* an absolute path, which is borrowed */
	uint64_t keep, size;
	bool outlasts_host; /* the ring may be read after the host has booted again */
};

struct vp_recorder;

/* Makes the ring, and starts a watch that records into it. On success the caller owns `*out`. */
int vp_recorder_start(const struct vp_recorder_setup *setup, const struct vp_watch_setup *watch,
		      struct vp_recorder **out, struct vp_error *err);
/* Frees the recorder and its watch. The ring stays on disk. It accepts NULL. */
void vp_recorder_free(struct vp_recorder *r);
VP_DEFINE_FREEP(vp_recorder)

/* Returns the watch, which stays the recorder's. */
struct vp_watch *vp_recorder_watch(const struct vp_recorder *r);
/* Has the ring keep a profile that ends at that time, as far as its size allows. VP_FOREVER ends
 * that. */
void vp_recorder_keep_for(struct vp_recorder *r, uint64_t until);
/* These return the size of the ring, and the time that it holds. */
uint64_t vp_recorder_bytes(const struct vp_recorder *r);
uint64_t vp_recorder_kept(const struct vp_recorder *r);
/* Returns when the ring begins. */
uint64_t vp_recorder_oldest(const struct vp_recorder *r);
/* Returns whether its size has made the ring hold less than the kept time. */
bool vp_recorder_is_short(const struct vp_recorder *r);
