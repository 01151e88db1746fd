/* Keeps the capture of one VM from growing, by dropping what only describes the past. */
#pragma once

#include "host/capture/file.h"

struct vp_compaction {
	uint64_t lasting_bytes; /* of what is older than the horizon and had to stay */
	uint64_t connected_at;	/* about when the connection of that time began, or 0 */
};

/* Rewrites the capture at `path`, while it is being written. Afterwards it gives the same names as
 * before for times from `horizon` on, and must not be asked about earlier ones. */
int vp_capture_compact(struct vp_capture *capture, const char *path, uint64_t horizon,
		       struct vp_compaction *out, struct vp_error *err);
