/* Turns the .symtab or .dynsym of an ELF file into ranges of code. */
#pragma once

#include "common/elf_file.h"
#include "common/symtab.h"

/* How much of a file's code its table of symbols names. */
enum vp_elf_coverage {
	VP_ELF_STRIPPED, /* the local functions are gone, or there is no table */
	VP_ELF_HOLES,	 /* there are local functions, but some may lack a symbol */
	VP_ELF_COMPLETE,
};

/* Fills the gaps of the finished table `t` with the functions of a section of type SHT_SYMTAB or
 * SHT_DYNSYM. `bounds` has the functions that are known to exist, and limits the symbols that have
 * no size. */
enum vp_elf_coverage vp_elf_add_symtab(struct vp_symtab *t, Elf *elf, uint32_t section_type,
				       const struct vp_symtab *bounds);
