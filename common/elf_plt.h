/* Names the stubs through which a file calls functions that are bound when it is loaded. */
#pragma once

#include "common/elf_file.h"
#include "common/symtab.h"

/* Fills the gaps of the finished table `t` with the stubs of an x86-64, i386 or arm64 file, each
 * as NAME@plt. A stub of an indirect function takes the name that `t` has for its resolver. */
void vp_elf_add_plt(struct vp_symtab *t, Elf *elf);
