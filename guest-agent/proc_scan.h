/* Describes the processes that already run. */
#pragma once

#include "guest-agent/files.h"

/* Appends task events to `out`, and calls `after_each` between processes. */
void vp_proc_scan(struct vp_files *files, struct vp_buffer *out, void (*after_each)(void *),
		  void *context);
