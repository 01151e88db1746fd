/* Reads the table of functions that the Go runtime needs for its tracebacks, and that stripping
 * therefore leaves in place. */
#pragma once

#include "common/elf_file.h"
#include "common/symtab.h"

/* Adds to `t` the functions of a table of Go 1.2 or later, without finishing it. Since Go 1.18
 * their addresses count from `text`. Returns false if the bytes are not such a table. */
bool vp_go_parse_pclntab(struct vp_symtab *t, struct vp_cursor table, uint64_t text);
/* Fills the gaps of the finished table `t` with the Go functions of a file, if it has any. */
void vp_go_add_functions(struct vp_symtab *t, Elf *elf);
