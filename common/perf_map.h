/* The /tmp/perf-PID.map files in which JIT compilers name their code. */
#pragma once

#include "common/symtab.h"

/* Returns the finished table of a map, which the caller frees, and modifies `text`. Its file
 * offsets equal addresses. A map with too many lines gives an empty table that is marked as
 * truncated. */
struct vp_symtab *vp_perf_map_parse(char *text);
