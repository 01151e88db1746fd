/* Keeps reading a pipe on standard input while the program waits for a guest, so that its writer
 * never has to wait: `perf record` would drop samples. */
#pragma once

#include "host/base/base.h"

/* From now on, what is not read at once waits in a scratch file. Does nothing unless standard input
 * is a pipe. */
int vp_stdin_relay_start(struct vp_error *err);
