/* Fetches files from the servers in DEBUGINFOD_URLS. */
#pragma once

#include "common/buildid.h"
#include "host/base/base.h"

struct vp_debuginfod;

enum vp_debuginfod_kind {
	VP_DEBUGINFOD_DEBUG_FILE,
	VP_DEBUGINFOD_PROGRAM,
};

/* Returns NULL if no server is set. The caller owns the result; vp_debuginfod_free() accepts NULL.
 */
struct vp_debuginfod *vp_debuginfod_new(void);
void vp_debuginfod_free(struct vp_debuginfod *client);
/* Returns the path of a file in debuginfod's cache, which the caller frees, or NULL. `subject` is
 * the file's name for the user. A failure other than a missing file gives a warning. */
char *vp_debuginfod_fetch(struct vp_debuginfod *client, enum vp_debuginfod_kind kind,
			  const struct vp_buildid *id, const char *subject);
