/* Has `virt-perf monitor --save` make a profile of a ring. That takes seconds and much memory, so
 * it is another process, and the recording goes on meanwhile. */
#pragma once

#include "host/base/base.h"

struct vp_saver;

/* Starts to save the ring in `directory` into `destination`, under a name with the present time.
 * The profile ends at `until`, or with 0 at the end of the present interval. On success the caller
 * owns `*out`. */
int vp_saver_start(const char *directory, const char *destination, uint64_t until,
		   struct vp_saver **out, struct vp_error *err);
/* Returns true once it has ended. */
bool vp_saver_has_ended(struct vp_saver *s);
/* Waits for its end, and frees it. On success the caller owns `*profile`, its path. It fails with
 * -ENOSPC if the disk of the profile is full. */
int vp_saver_finish(struct vp_saver *s, char **profile, struct vp_error *err);
