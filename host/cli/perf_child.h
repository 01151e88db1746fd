/* Runs `perf record` in the foreground. */
#pragma once

#include "host/base/base.h"

/* Passes an interrupt on to perf. `*trouble` becomes NULL if perf ended in order, else says how it
 * did. */
int vp_perf_record(char **argv, bool keep_stdout_free, char **trouble, struct vp_error *err);
char *vp_shell_words(const char *const *words);
