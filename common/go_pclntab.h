/* Reads the table of functions that the Go runtime needs for its tracebacks, and that stripping
 * therefore leaves in place. */
#pragma once

#include "common/elf_file.h"
#include "common/symtab.h"

struct vp_go_table {
	struct vp_cursor bytes;
	uint64_t text; /* where Go's code starts */
};

/* The frame of a Go function at one of its instructions. */
struct vp_go_frame {
	int64_t size;	   /* by which the stack has grown since its entry; negative if unknown */
	uint64_t offset;   /* of the instruction in the function */
	bool is_outermost; /* it starts a goroutine or a thread */
	bool switches_stacks;
	bool comes_back; /* if so, the goroutine stands still until the function returns to it */
};

/* Returns a file's table, which is valid until elf_end(). It has no bytes if there is none. */
struct vp_go_table vp_go_table_of(Elf *elf);
/* Describes the frame at an address. Returns false outside Go's code, and before Go 1.18. */
bool vp_go_find_frame(const struct vp_go_table *table, uint64_t address, struct vp_go_frame *out);
/* Adds to `t` the functions of a table of Go 1.2 or later, without finishing it. Since Go 1.18
 * their addresses count from `text`. Returns false if the bytes are not such a table. */
bool vp_go_parse_pclntab(struct vp_symtab *t, struct vp_cursor table, uint64_t text);
/* Fills the gaps of the finished table `t` with the Go functions of a file, if it has any. */
void vp_go_add_functions(struct vp_symtab *t, Elf *elf);
