/* Symbols that were moved out of a stripped file: to a debug file, or into MiniDebugInfo. In each
 * function here `t` is a finished table, and `bounds` is as for vp_elf_add_symtab(). */
#pragma once

#include "common/elf_symbols.h"
#include "common/elf_symtab.h"

/* Looks for the debug file of `elf`, which was opened from `fd`, by its build-id and by its
 * .gnu_debuglink. Its symbols take the place of those in `t`. If one is there but of no use,
 * t->debug_problem says why. */
void vp_elf_search_debug_file(struct vp_symtab *t, Elf *elf, int fd,
			      const struct vp_debug_search *search, const struct vp_symtab *bounds);
/* Fills the gaps of `t` from the file's .gnu_debugdata section, if it has one. */
void vp_elf_add_mini_debug_info(struct vp_symtab *t, Elf *elf, const struct vp_symtab *bounds);
