/* The host's only way to read an ELF file. Each function has a confined helper parse the file, and
 * checks the helper's answer. A negative descriptor counts as a file that is not ELF. */
#pragma once

#include "common/elf_symbols.h"
#include "host/base/base.h"

enum vp_elf_origin {
	VP_ELF_OF_HOST,	 /* such files share one helper */
	VP_ELF_OF_GUEST, /* each call gets a new helper, so one file cannot falsify another's names
			  */
};

/* Reads the functions of a file. On success the caller owns *out. Unless `root` is negative, the
 * debug file of the program at `path` is looked for under that directory. */
int vp_elf_reader_symbols(enum vp_elf_origin origin, int fd, int root, const char *path,
			  struct vp_symtab **out, struct vp_error *err);
/* Lets the symbols of a debug file replace those of a partial table, if its build-id is the
 * table's. On failure the table is unchanged, and `err` says why the file cannot be used. */
int vp_elf_reader_add_debug_file(enum vp_elf_origin origin, struct vp_symtab *table, int fd,
				 struct vp_error *err);
/* Gives the functions of a host's file the names that stock perf prefers. */
void vp_elf_reader_choose_aliases(struct vp_symtab *table, int fd);
/* Returns the value of a symbol of any kind in a guest's file, or 0. */
uint64_t vp_elf_reader_address_of(int fd, const char *name);
/* Returns false for a guest's debug file, which has the headers of code but not the code. */
bool vp_elf_reader_has_code(int fd);
/* Returns the build-id that a file's program headers lead to, or the empty id. */
struct vp_buildid vp_elf_reader_build_id(int fd);
/* Returns the build-id in a file's first section of notes, or the empty id. */
struct vp_buildid vp_elf_reader_section_build_id(int fd);
/* Does what vp_minimal_elf_read() does, for a symbol file that virt-perf has written. */
struct vp_symtab *vp_elf_reader_symbol_file(int fd, bool *has_build);
