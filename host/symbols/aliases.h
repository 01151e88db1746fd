/* Chooses among a function's names as stock perf does, for files that perf reads itself. */
#pragma once

#include "common/symtab.h"

/* Renames each function of a finished table for which the ELF file has a name that perf prefers. */
void vp_choose_perf_aliases(struct vp_symtab *table, int fd);
