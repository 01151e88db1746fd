/* Opens a stored profile, once its files are known to belong together. */
#pragma once

#include "host/perfdata/reader.h"

/* Fails if a sidecar of a directory is cut short or from another profile, and warns of missing
 * ones. Any other recording passes. */
int vp_profile_check(const struct vp_reader *profile, struct vp_error *err);
/* Opens and checks a profile for a report, which can then read it as often as it needs: a pipe is
 * stored first. Of an extracted profile, this gives the recording of its VM's threads. On success
 * the caller owns `*out`. */
int vp_profile_open(const char *path, struct vp_reader **out, struct vp_error *err);
/* Opens a second reader on the records that perf sees of such a profile, which hold the stacks. */
int vp_profile_reopen_data(const struct vp_reader *profile, struct vp_reader **out,
			   struct vp_error *err);
/* Returns whether a profile has only what ran in its guests, because it was extracted. */
bool vp_profile_is_extracted(const struct vp_reader *profile);
