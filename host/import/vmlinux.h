/* Kernel symbols from a vmlinux file. */
#pragma once

#include "host/model/region.h"

/* Replaces the snapshot's core. The snapshot must say where _text or _stext was. `running` is the
 * build-id of the kernel that ran, or empty. */
int vp_vmlinux_load(const char *path, const struct vp_buildid *running,
		    struct vp_snapshot *snapshot, struct vp_error *err);
