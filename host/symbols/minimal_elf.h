/* An ELF file with nothing but a symbol table, which is all that perf needs to name code. */
#pragma once

#include "common/symtab.h"

/* Appends the file, with `base` subtracted from every address. Its build-id is zeros, and the
 * result is that id's offset. */
size_t vp_minimal_elf(const struct vp_symtab *t, uint64_t base, struct vp_buffer *out);
