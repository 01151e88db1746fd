/* Joins guest models with a host's recording, so that stock perf names guest code. */
#pragma once

#include "host/guest/copied.h"
#include "host/guest/watch.h"
#include "host/inject/tally.h"
#include "host/perfdata/reader.h"
#include "host/profile/output.h"

struct vp_inject_options {
	const char *output; /* NULL only marks the files that samples hit as wanted */
	enum vp_layout layout;
	bool compress;
	const struct vp_copied *copied; /* may be NULL */
	struct vp_watch *watch;		/* likewise */
};

struct vp_timebase vp_recording_timebase(const struct vp_reader *reader);
/* Reads the recording to its end. VMs that `guests` lacks are added to it. On success the caller
 * owns `*tally`, which points into `guests`. */
int vp_inject(struct vp_reader *reader, struct vp_guests *guests,
	      const struct vp_inject_options *options, struct vp_tally **tally,
	      struct vp_error *err);
