/* The /tmp/perf-PID.map files in which JIT compilers name their code. */
#pragma once

#include "common/symtab.h"

/* File offsets in the table equal addresses. Modifies `text`. */
struct vp_symtab *vp_perf_map_parse(char *text);
