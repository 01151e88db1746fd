/* The lines of /proc/modules. */
#pragma once

#include "common/messages.h"

/* Takes the next module that is loaded and running from `*text`, which it modifies and advances.
 * Other lines are skipped. */
bool vp_proc_modules_next(char **text, struct vp_kernel_part *module);
