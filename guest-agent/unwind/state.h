/* The registers of one frame and the copy of the stack, and DWARF expressions over them. */
#pragma once

#include "guest-agent/unwind/table.h"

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
/* Runs an expression of call frame information. `cfa` is NULL for one that computes the canonical
 * frame address. Any other gives the address at which its result is stored, unless it ends in
 * DW_OP_stack_value. Returns false if it needs what is unknown, or has a branch. */
bool vp_expression_evaluate(const Dwarf_Op *ops, size_t count, const struct vp_registers *regs,
			    struct vp_stack_copy *stack, const uint64_t *cfa, uint64_t *result);
