/* Names the code of an ELF file. These are the sources, and each fills only what those before it
 * left unnamed:
 *
 *   a debug file, if .symtab is missing or partial   elf_debug.c
 *   .symtab, then .dynsym                            elf_symtab.c
 *   MiniDebugInfo                                    elf_debug.c
 *   the Go runtime's table                           go_pclntab.c
 *   PLT stubs, as NAME@plt                           elf_plt.c
 *   the bounds in .eh_frame, as fun_HEX              eh_frame.c
 */
#pragma once

#include "common/symtab.h"

/* A sparse file can be of any size, and libelf allocates what its sections claim. */
#define VP_ELF_MAX_BYTES (4096ULL << 20)

/* The number of paths at which a program's debug file may be. */
#define VP_DEBUG_PLACES 4

/* Where to search for the debug file of a stripped program. */
struct vp_debug_search {
	const char *path; /* the program's own */
	int roots[2];	  /* directory descriptors, or -1 */
	/* A process that cannot open files has no roots. Its parent gives it the result of
	 * vp_debug_file_open() for each place instead. Otherwise this is NULL. */
	const int *opened;
};

/* Reads the functions of a file. On success the caller owns *out, which is finished. If `search` is
 * NULL, no debug file is used. */
int vp_elf_read_symbols(int fd, const struct vp_debug_search *search, struct vp_symtab **out,
			struct vp_error *err);
/* Returns the value of a symbol of any kind in .symtab, or 0. */
uint64_t vp_elf_address_of(int fd, const char *name);
/* Lets the symbols of a debug file replace those of a partial table, if its build-id is the
 * table's. Returns NULL, or why the file cannot be used. */
const char *vp_elf_add_debug_file(struct vp_symtab *t, int fd);
