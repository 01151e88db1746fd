/* Runs `perf record` in the foreground. */
#pragma once

#include "host/base/base.h"

/* Runs `argv`, which starts with perf and "record", and waits for it. Meanwhile it passes an
 * interrupt on, and has perf write what it has sampled twice a second, unless `argv` has --control.
 * `*trouble` becomes NULL if perf ended in order, or else a text for the caller to free.
 * The exit status `also_fine` counts as in order, like 0. */
int vp_perf_record(char **argv, bool keep_stdout_free, int also_fine, char **trouble,
		   struct vp_error *err);
