/* An ELF file with a symbol table, which is all that perf needs to name code. It also records which
 * build the table is of, so that a debug file can improve it later. */
#pragma once

#include "common/symtab.h"
#include "host/base/base.h"

/* Machine code for objdump, which perf gives the addresses at which kernel code runs. */
struct vp_minimal_elf_code {
	const GArray *runs;		 /* the vp_span of each run of addresses */
	struct vp_cursor bytes;		 /* of all runs, one after the other */
	const struct vp_symtab *imports; /* symbols for objdump alone; may be NULL */
};

/* Appends the file, with `base` subtracted from every address. Its build-id is zeros, and the
 * result is that id's offset. */
size_t vp_minimal_elf(const struct vp_symtab *t, uint64_t base, struct vp_buffer *out);
/* Does the same, and adds code unless `code` is NULL. `base` does not apply to the code. */
size_t vp_minimal_elf_with_code(const struct vp_symtab *t, uint64_t base,
				const struct vp_minimal_elf_code *code, struct vp_buffer *out);
/* Returns the table of such a file, which the caller frees, or NULL if it is damaged. Those of
 * version 0.1.0 do not record their build, nor whether they are partial. */
struct vp_symtab *vp_minimal_elf_read(int fd, bool *has_build);
