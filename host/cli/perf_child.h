/* Runs `perf record` in the foreground. */
#pragma once

#include "host/link/collector.h"

/* Passes an interrupt on to perf. `*trouble` becomes NULL if perf ended in order, else says how it
 * did. */
int vp_perf_record(char **argv, bool keep_stdout_free, struct vp_collector *collector,
		   char **trouble, struct vp_error *err);
char *vp_shell_words(const char *const *words);
