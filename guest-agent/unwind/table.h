/* Says how to find the caller at each address of an ELF file. libdw reads .eh_frame and
 * .debug_frame. Its rows are cached here, since libdw takes many microseconds for a row of a large
 * function. */
#pragma once

#include "guest-agent/unwind/scan.h"

#include <elfutils/libdw.h>

enum vp_cfi_rule_kind {
	VP_RULE_UNDEFINED,
	VP_RULE_SAME,
	VP_RULE_REGISTER, /* the value is that of `reg`, plus `offset` */
	VP_RULE_AT_CFA,	  /* the value is stored at the canonical frame address, plus `offset` */
	VP_RULE_CFA,	  /* the value is that address, plus `offset` */
	VP_RULE_EXPRESSION,
};

/* It has no padding, so that rows can be compared as bytes. */
struct vp_cfi_rule {
	uint16_t kind, reg;
	uint32_t op_count;
	union {
		uint64_t offset;
		const Dwarf_Op *ops;
	};
};

enum vp_row_kind {
	VP_ROW_NONE, /* the file does not say */
	VP_ROW_CFI,
	VP_ROW_SIGNAL, /* like VP_ROW_CFI, but the next frame was interrupted, and made no call */
	VP_ROW_SIGRETURN, /* the architecture says where the interrupted frame's registers are */
	VP_ROW_SIZED,	  /* only the frame's size is known, which is in `cfa.offset` */
	VP_ROW_SWITCH,	  /* Go may have changed stacks; the function began `cfa.offset` earlier */
	VP_ROW_DETOUR, /* like VP_ROW_SWITCH, and the goroutine waits for the function to return */
	VP_ROW_OUTERMOST,
	VP_ROW_GOEXIT, /* like VP_ROW_OUTERMOST, and Go returns to it without having called */
};

struct vp_unwind_row {
	uint64_t kind; /* a vp_row_kind */
	struct vp_cfi_rule cfa;
	struct vp_cfi_rule restored[VP_UNWIND_RESTORED_MAX]; /* in the architecture's order */
};

struct vp_unwind_table;

/* Returns the table of a file's bytes, which must outlive it and are not changed. Returns NULL if
 * they are not code of `arch`. The caller frees the table. */
struct vp_unwind_table *vp_unwind_table_new(struct vp_cursor image,
					    const struct vp_unwind_arch *arch);
/* Returns the table of one function of a JIT, from a copy of its .eh_frame. An offset counts from
 * the start of the code. The caller frees the table. */
struct vp_unwind_table *vp_unwind_table_new_for_jit(struct vp_cursor eh_frame, uint32_t code_size,
						    const struct vp_unwind_arch *arch);
/* Returns the architecture for which a table was made. */
const struct vp_unwind_arch *vp_unwind_table_arch(const struct vp_unwind_table *table);
/* Frees a table. It accepts NULL. */
void vp_unwind_table_free(struct vp_unwind_table *table);
/* Returns the row for the instruction at an offset in the file. The table owns it. */
const struct vp_unwind_row *vp_unwind_table_row(struct vp_unwind_table *table, uint64_t offset);
/* Returns true if a call returns to an offset in the file. If `target` is not NULL, it gives the
 * offset that the call goes to, or 0 if the call is indirect. */
bool vp_unwind_table_follows_call(const struct vp_unwind_table *table, uint64_t offset,
				  uint64_t *target);
/* Returns the executable segment around an offset in the file. It is empty if there is none. */
struct vp_code vp_unwind_table_code(const struct vp_unwind_table *table, uint64_t offset);
