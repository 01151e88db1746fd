/* Ties a profile's sidecar files to its data.
 *
 * The manifest lists each sidecar with a fingerprint. It lies at the end of `data`, behind all that
 * perf reads, so that no copy can part the two, and the data itself need not be hashed. */
#pragma once

#include "host/base/base.h"

/* Appends the manifest of a finished profile directory to its data, which is open as `fd`. */
int vp_manifest_write(const char *directory, int fd, struct vp_error *err);
/* Fails if a sidecar is cut short or was written for other data, and warns of missing ones. Adds to
 * `unlisted` the names of the sidecars of which the manifest knows nothing, as all those of 0.2.0.
 * The set must free its strings. */
int vp_manifest_check(const char *directory, GHashTable *unlisted, struct vp_error *err);
/* Sets and returns the error for a sidecar that does not belong to the data beside it. */
int vp_sidecar_misfits(const char *directory, const char *name, struct vp_error *err);
