/* Makes a profile of a host's recording: the injected data, and the tables beside it. */
#pragma once

#include "host/base/json.h"
#include "host/counters/series.h"
#include "host/events/guest_check.h"
#include "host/profile/output.h"
#include "host/symbols/debug_files.h"

/* The pointers are borrowed, and all but `output` may be NULL. */
struct vp_profile_options {
	const char *output;
	enum vp_layout layout;
	bool compress;
	const char *kallsyms; /* the host's, if the user gave them */
	const struct vp_copied *copied;
	/* Debug files also name the programs of a recording that was injected before. */
	struct vp_debug_files *debug_files;
	const struct vp_live_guests *live; /* if the model is still being fed */
	const struct vp_counters *counters;
	uint64_t counters_offset; /* from their clock to the recording's */
	json_object *trigger;	  /* the rows of that table */
	bool no_cache;		  /* for tests, which compare the output */
};

/* Reads the recording to its end, writes the profile, and adds each sample to `stats`. VMs that the
 * model lacks are added to it. */
int vp_profile_create(struct vp_reader *reader, struct vp_model *model,
		      const struct vp_profile_options *options, struct vp_stats *stats,
		      struct vp_error *err);
