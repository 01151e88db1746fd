/* Keeps reading a capture that grows while a live recording is injected. A guest's kernel code that
 * goes, or a guest that reboots or falls silent, loses its names from then on. */
#pragma once

#include "host/capture/file.h"
#include "host/guest/guest.h"

struct vp_watch;

/* `guests` was loaded from the capture. A guest may be silent for `patience_ns`. */
struct vp_watch *vp_watch_new(const struct vp_capture_input *input, const struct vp_guests *guests,
			      const struct vp_timebase *timebase, uint64_t patience_ns);
void vp_watch_free(struct vp_watch *w);
VP_DEFINE_FREEP(vp_watch)

/* Sets `trusted_until` in boots and regions, by what has come since the last call. */
int vp_watch_update(struct vp_watch *w, struct vp_error *err);
