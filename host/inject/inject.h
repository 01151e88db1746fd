/* Joins the model with a host's recording, so that stock perf names guest code. */
#pragma once

#include "host/base/json.h"
#include "host/capture/timebase.h"
#include "host/import/copied.h"
#include "host/inject/feed.h"
#include "host/perfdata/reader.h"
#include "host/profile/output.h"
#include "host/resolve/stats.h"
#include "host/symbols/debug_files.h"

struct vp_inject_options {
	const char *output;
	enum vp_layout layout;
	bool compress;
	const char *kallsyms;		/* the host's, if the user gave them */
	const struct vp_copied *copied; /* may be NULL */
	/* These also name the programs of a recording that was injected before. */
	struct vp_debug_files *debug_files; /* may be NULL */
	bool in_place; /* the output is the input, and is left alone unless that gives new names */
	/* With a feed, the model is fed as the samples come, and pruned behind them. */
	struct vp_feed *feed;
	json_object *counters; /* the rows of that table, or NULL */
	json_object *trigger;  /* likewise */
	bool no_cache;	       /* for tests, which compare the output */
};

/* Returns the clock that a recording's times are on. */
struct vp_timebase vp_recording_timebase(const struct vp_reader *reader);
/* Reads the recording to its end, writes the profile, and adds each sample to `stats`. VMs that the
 * model lacks are added to it. */
int vp_inject(struct vp_reader *reader, struct vp_model *model,
	      const struct vp_inject_options *options, struct vp_stats *stats,
	      struct vp_error *err);
