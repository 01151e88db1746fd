/* Keeps reading a pipe on standard input while the program is busy, so that its writer never has
 * to wait: `perf record` would drop samples. */
#pragma once

#include "host/base/base.h"

/* Does nothing unless standard input is a pipe. */
int vp_stdin_hold(struct vp_error *err);
/* Standard input now gives what was held, and then the rest. */
void vp_stdin_release(void);
