/* Runs the analysis on a stored profile: replays its events, and loads the tables beside them. */
#pragma once

#include "host/analysis/analysis.h"
#include "host/perfdata/reader.h"

/* Opens the selected profile as vp_profile_open() does, and turns the selection's percentages into
 * times. On success the caller owns `*out`. */
int vp_selection_open(struct vp_selection *s, struct vp_reader **out, struct vp_error *err);
/* Makes PROFILE/data in a selection stand for PROFILE. */
void vp_selection_find_profile(struct vp_selection *s);

/* Analyses a profile that has been opened so, and reads it to its end. `parts` joins
 * values of vp_analysis_part. Without VP_ANALYSE_TRACE, the counters are left out too. On success
 * the caller owns `*out`. */
int vp_profile_analyse(struct vp_reader *profile, struct vp_selection *selection, unsigned parts,
		       struct vp_times **out, struct vp_error *err);
/* Opens the selected profile, and analyses it. */
int vp_times_read(struct vp_selection *selection, unsigned parts, struct vp_times **out,
		  struct vp_error *err);
