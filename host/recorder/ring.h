/* The directory in which the last stretch of time is kept. docs/protocol.md gives its files.
 *
 * perf's records and the counters lie in segments, of which the oldest is deleted. Each VM has a
 * capture beside them. Nothing is held back in memory, so a ring that a killed run has left gives a
 * profile just as a live one does. */
#pragma once

#include "host/base/json.h"

#define VP_RING "ring" /* the directory's own name */
#define VP_RING_TABLE "ring.json"
#define VP_RING_HEADER "header"
#define VP_RING_KALLSYMS "kallsyms"
#define VP_RING_HEARTBEAT "heartbeat"
#define VP_RING_RECORDS ".records"
#define VP_RING_COUNTERS ".counters"
#define VP_RING_CAPTURE ".capture"

enum vp_ring_state {
	VP_RING_ABSENT,
	VP_RING_LEFT, /* by a run that has ended */
	VP_RING_LIVE,
};

struct vp_reading;
struct vp_ring;

/* Returns what is at a path. */
enum vp_ring_state vp_ring_state_at(const char *path);
/* Returns whether the ring at a path had begun to record. */
bool vp_ring_has_begun(const char *path);
/* Returns whether the run that holds a live ring has not worked for seconds, as when it is stopped.
 */
bool vp_ring_is_stalled(const char *path);
/* Deletes a ring that was left at a path. Whatever else lies there stays, and so does a live ring.
 */
void vp_ring_remove(const char *path);
/* Makes a folder for the ring of one `top`, and deletes those that killed ones have left. On
 * success the caller owns `*folder`, which is an absolute path. */
int vp_ring_make_scratch_folder(char **folder, struct vp_error *err);
/* Returns the id of this boot of the host, which the caller frees. */
char *vp_host_boot_id(void);

/* Makes a ring at an absolute path, in place of one that was left there. On success the caller
 * owns `*out`. */
int vp_ring_create(const char *path, uint64_t keep, struct vp_ring **out, struct vp_error *err);
/* Frees the ring, and leaves its files. It accepts NULL. */
void vp_ring_free(struct vp_ring *ring);

/* Shows other runs that this one is at work. */
void vp_ring_beat(struct vp_ring *ring);
/* Stores a file that lasts as long as the ring. */
int vp_ring_put_file(struct vp_ring *ring, const char *name, struct vp_cursor bytes,
		     struct vp_error *err);
/* Begins a segment at that time. `state` is the records that its own cannot be read without. */
int vp_ring_begin_segment(struct vp_ring *ring, uint64_t time, struct vp_cursor state,
			  struct vp_error *err);
/* These add to the present segment. */
int vp_ring_put_records(struct vp_ring *ring, struct vp_cursor records, struct vp_error *err);
int vp_ring_put_reading(struct vp_ring *ring, const struct vp_reading *reading,
			struct vp_error *err);
/* Returns a path for a new capture, which the caller frees. */
char *vp_ring_capture_path(struct vp_ring *ring);
/* Takes charge of a capture that has ended, and deletes it along with the samples of its time. */
void vp_ring_retire_capture(struct vp_ring *ring, const char *path);
/* Returns the bytes of those captures. */
uint64_t vp_ring_retired_bytes(const struct vp_ring *ring);
/* Deletes the largest of them, if it is larger than that. Returns whether it did. */
bool vp_ring_discard_retired(struct vp_ring *ring, uint64_t larger_than);

/* Deletes the oldest segment if the next begins before that time. Returns whether it did. */
bool vp_ring_drop_before(struct vp_ring *ring, uint64_t time);
/* These return when the oldest and the present segment begin. */
uint64_t vp_ring_oldest(const struct vp_ring *ring);
uint64_t vp_ring_newest(const struct vp_ring *ring);
/* These return the bytes of the present segment after its state, and of all but the captures that
 * go on. */
uint64_t vp_ring_segment_bytes(const struct vp_ring *ring);
uint64_t vp_ring_bytes(const struct vp_ring *ring);
