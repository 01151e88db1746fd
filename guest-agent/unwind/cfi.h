/* Reads call frame information (CFI): for an address, it finds the FDE and runs its instructions up
 * to there. The result is a row of rules that recover the caller's registers. Section 6.4 of DWARF
 * 5 defines the instructions. */
#pragma once

#include "common/buffer.h"
#include "common/eh_frame.h"
#include "guest-agent/unwind/arch.h"

enum vp_cfi_rule_kind {
	VP_RULE_UNDEFINED,
	VP_RULE_SAME,
	VP_RULE_REGISTER, /* the value is that of `reg`, plus `offset` */
	VP_RULE_AT_CFA,	  /* the value is stored at the canonical frame address, plus `offset` */
	VP_RULE_CFA,	  /* the value is that address, plus `offset` */
	VP_RULE_AT_EXPRESSION, /* the value is stored at the address that the expression gives */
	VP_RULE_EXPRESSION,    /* the expression gives the value */
};

/* It has no padding, so that rows can be compared as bytes. */
struct vp_cfi_rule {
	uint16_t kind, reg;
	uint32_t expression_size;
	union {
		uint64_t offset;
		const uint8_t *expression; /* points into the section */
	};
};

struct vp_cfi_row {
	struct vp_cfi_rule cfa;
	struct vp_cfi_rule restored[VP_UNWIND_RESTORED_MAX]; /* in the architecture's order */
	bool is_signal; /* the next frame was interrupted, and made no call */
};

struct vp_cfi;

/* Each of these returns the information of one section, which the caller frees, or NULL if there is
 * none. The first two borrow `elf`. The last copies a JIT's .eh_frame, which counts as loaded at
 * `address`. */
struct vp_cfi *vp_cfi_of_eh_frame(struct vp_elf *elf, const struct vp_unwind_arch *arch);
struct vp_cfi *vp_cfi_of_debug_frame(struct vp_elf *elf, const struct vp_unwind_arch *arch);
struct vp_cfi *vp_cfi_of_bytes(struct vp_cursor eh_frame, uint64_t address,
			       const struct vp_unwind_arch *arch);
/* Frees the information. It accepts NULL. */
void vp_cfi_free(struct vp_cfi *cfi);
/* Gives the row for an address. Returns false if `cfi` is NULL, if no FDE covers the address, or if
 * the FDE's instructions are damaged. The row's expressions are valid until vp_cfi_free(). */
bool vp_cfi_find_row(struct vp_cfi *cfi, uint64_t address, struct vp_cfi_row *row);
