/* Names a finished profile again in place, from debug files that have turned up since. */
#pragma once

#include "host/perfdata/reader.h"
#include "host/symbols/debug_files.h"

/* Returns the path under which the profile that `given` leads to can be replaced. The caller frees
 * it. */
char *vp_profile_own_path(const char *given);
/* Replaces the profile, which was opened under that path, by one of the same layout. It stays as it
 * is if no file gets new names. The result is compressed if the profile was, or on request. */
int vp_profile_rename(struct vp_reader *profile, struct vp_debug_files *debug_files, bool compress,
		      struct vp_error *err);
