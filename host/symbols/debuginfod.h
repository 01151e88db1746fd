/* Fetches debug files from the servers in DEBUGINFOD_URLS. */
#pragma once

#include "common/buildid.h"

/* Returns a descriptor, or -1 if there is no such file, no server, or no libdebuginfod. */
int vp_debuginfod_open(const struct vp_buildid *id);
