/* The registers of one frame and the copy of the stack, and DWARF expressions over them. */
#pragma once

#include "guest-agent/unwind/table.h"

/* The operations that call frame information uses, from section 7.7.1 of DWARF 5. */
enum {
	DW_OP_deref = 0x06,
	DW_OP_const1u = 0x08,
	DW_OP_const8s = 0x0f,
	DW_OP_constu = 0x10,
	DW_OP_consts = 0x11,
	DW_OP_dup = 0x12,
	DW_OP_drop = 0x13,
	DW_OP_and = 0x1a,
	DW_OP_minus = 0x1c,
	DW_OP_mul = 0x1e,
	DW_OP_or = 0x21,
	DW_OP_plus = 0x22,
	DW_OP_plus_uconst = 0x23,
	DW_OP_shl = 0x24,
	DW_OP_shr = 0x25,
	DW_OP_ge = 0x2a,
	DW_OP_lt = 0x2d,
	DW_OP_lit0 = 0x30,
	DW_OP_lit31 = 0x4f,
	DW_OP_breg0 = 0x70,
	DW_OP_breg31 = 0x8f,
	DW_OP_bregx = 0x92,
	DW_OP_nop = 0x96,
};

struct vp_registers {
	uint64_t value[VP_UNWIND_REGISTERS];
	uint64_t known; /* a bit for each */
};

/* The bytes from the sampled stack pointer upwards. */
struct vp_stack_copy {
	uint64_t address;
	struct vp_cursor bytes;
	size_t word_size;
	bool exceeded; /* a read was past the end */
};

/* Gives a register's value. Returns false if that is unknown. */
static inline bool vp_register_get(const struct vp_registers *regs, uint64_t number,
				   uint64_t *value)
{
	if (number >= VP_UNWIND_REGISTERS || !(regs->known >> number & 1))
		return false;
	*value = regs->value[number];
	return true;
}

/* Sets a register, which is known from then on. */
static inline void vp_register_set(struct vp_registers *regs, uint8_t number, uint64_t value)
{
	regs->value[number] = value;
	regs->known |= 1ULL << number;
}

/* Reads a word of the stack. Returns false if it is not in the copy. */
bool vp_stack_copy_read(struct vp_stack_copy *stack, uint64_t address, uint64_t *value);
/* Runs the expression of a rule, and gives the value that it leaves. `cfa` is NULL for the rule of
 * the canonical frame address itself. Returns false if the expression needs something that is
 * unknown, or has a branch. */
bool vp_expression_evaluate(const struct vp_cfi_rule *rule, const struct vp_registers *regs,
			    struct vp_stack_copy *stack, const uint64_t *cfa, uint64_t *result);
