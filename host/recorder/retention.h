/* Keeps what a monitor has saved within its size and its disk.
 *
 * That is its profiles, and the rings that it could not save and has put aside. They are known by
 * their content as well as their name, and ordered by a serial number, since the clock can be set
 * back. The oldest are deleted, but never the newest of either kind. */
#pragma once

#include "host/base/base.h"

/* Returns a free path in `directory` with the present time in its name. The caller frees it. */
char *vp_retention_new_path(const char *directory);
/* Returns the serial number for the next profile. */
uint64_t vp_retention_next_serial(const char *directory);
/* Moves the ring of `directory` into a new directory there. On success the caller owns `*aside`. */
int vp_retention_put_aside(const char *directory, char **aside, struct vp_error *err);

/* Deletes what a saver that was killed has left of the profile `path`. */
void vp_retention_remove_unfinished(const char *path);
/* Does the same for all profiles of a directory. No saver may be at work there. */
void vp_retention_sweep(const char *directory);
/* Deletes the oldest, until the rest takes at most `size`. */
void vp_retention_prune(const char *directory, uint64_t size);
/* Deletes the oldest, until the disk has a reserve and the room to save a ring of `ring_bytes`.
 * Returns whether it has the reserve. */
bool vp_retention_make_room(const char *directory, uint64_t ring_bytes);
/* Deletes the oldest, after a write has found the disk full. Returns whether there was one. */
bool vp_retention_delete_oldest(const char *directory);
/* Returns the size of the largest ring that the disk of `directory` has room to save. */
uint64_t vp_retention_largest_ring(const char *directory);
