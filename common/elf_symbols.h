/* Reads the function symbols of an ELF file with libelf. */
#pragma once

#include "common/symtab.h"

/* A sparse file can be of any size, and libelf allocates what its sections claim. */
#define VP_ELF_MAX_BYTES (4096ULL << 20)

/* Where to look for the debug file of a stripped program. */
struct vp_debug_search {
	const char *path; /* the program's own */
	int roots[2];	  /* directory descriptors, or -1 */
};

/* Uses .symtab; without one a debug file, else MiniDebugInfo and .dynsym. `search` may be NULL. */
int vp_elf_read_symbols(int fd, const struct vp_debug_search *search, struct vp_symtab **out,
			struct vp_error *err);
/* The value of a symbol of any kind in .symtab, or 0. */
uint64_t vp_elf_address_of(int fd, const char *name);
/* Adds the symbols of a debug file to a partial table, if its build-id is the table's. */
bool vp_elf_add_debug_file(struct vp_symtab *t, int fd);
