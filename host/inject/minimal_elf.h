/* An ELF file with nothing but a symbol table, which is all that perf needs to name code. */
#pragma once

#include "common/symtab.h"

/* Subtracts `base` from every address. The build-id is zeros; the result is its offset. */
size_t vp_minimal_elf(const struct vp_symtab *t, uint64_t base, struct vp_buffer *out);
