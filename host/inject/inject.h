/* Joins the model with a host's recording, so that stock perf names guest code. */
#pragma once

#include "host/import/copied.h"
#include "host/inject/feed.h"
#include "host/perfdata/reader.h"
#include "host/profile/output.h"
#include "host/resolve/stats.h"
#include "host/symbols/debug_files.h"

/* The pointers are borrowed. */
struct vp_inject_options {
	const struct vp_output *output;
	bool compress;
	const char *kallsyms;		    /* the host's, if the user gave them */
	const struct vp_copied *copied;	    /* may be NULL */
	struct vp_debug_files *debug_files; /* may be NULL */
	/* With a feed, the model is fed as the samples come, and pruned behind them. */
	struct vp_feed *feed;
	/* This function, if any, may change the maps and tasks that an earlier injection wrote. */
	vp_record_fn edit;
	void *edit_context;
	bool no_cache; /* for tests, which compare the output */
};

/* Reads the recording to its end, writes the output's data and symbols, and adds each sample to
 * `stats`. VMs that the model lacks are added to it. `*times` runs from the first sample to the
 * last record. */
int vp_inject(struct vp_reader *reader, struct vp_model *model,
	      const struct vp_inject_options *options, struct vp_stats *stats, struct vp_span *times,
	      struct vp_error *err);
