/* Turns capture files into guest models, on the clock of a recording. */
#pragma once

#include "host/capture/file.h"
#include "host/guest/guest.h"

struct vp_load_options {
	struct vp_timebase timebase;
	bool keep_kallsyms;
	const struct vp_capture_input *growing; /* the input that is still being written, or NULL */
};

/* A guest that breaks a limit or the protocol loses its boots and gets a problem; that is no
 * failure. Guests are added in the order of their VM records. */
int vp_capture_load(const struct vp_capture_input *inputs, size_t count,
		    const struct vp_load_options *options, struct vp_guests *guests,
		    struct vp_error *err);
