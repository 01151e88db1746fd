/* Decodes a machine instruction as far as a walk up the stack needs it: its length, where control
 * goes next, and how it moves words between registers and the stack. Registers bear their DWARF
 * numbers. Writes that cannot lead to a stack pointer or a return address, such as those of vector
 * instructions, are left out. */
#pragma once

#include "common/cursor.h"

#define VP_INSTRUCTION_MAX_SIZE 15
/* As the source of a move, this number stands for a value that is not tracked. */
#define VP_NO_REGISTER 0xff

enum vp_flow {
	VP_FLOW_NEXT,
	VP_FLOW_BRANCH, /* to the target, or on to the next instruction */
	VP_FLOW_JUMP,
	VP_FLOW_CALL,	   /* `distance` is 0 if it is indirect */
	VP_FLOW_RETURN,	   /* to the address that `through` holds after the moves */
	VP_FLOW_TAIL_CALL, /* through a fixed slot, as in a PLT */
	VP_FLOW_COMPUTED,  /* a switch, or a tail call, through the register `through` if any */
	VP_FLOW_STOP,	   /* a trap, or no instruction */
};

enum vp_move_kind {
	VP_MOVE_ADD,   /* reg = base + offset */
	VP_MOVE_LOAD,  /* reg = the word at base + offset */
	VP_MOVE_STORE, /* the word at base + offset = reg */
};

struct vp_move {
	uint8_t kind, reg, base;
	int32_t offset;
};

struct vp_instruction {
	enum vp_flow flow;
	uint8_t size, through, move_count;
	int64_t distance; /* from its end to its target */
	struct vp_move moves[3];
};

/* Appends a move to an instruction that is being decoded. */
static inline void vp_instruction_move(struct vp_instruction *in, enum vp_move_kind kind,
				       unsigned reg, unsigned base, int64_t offset)
{
	in->moves[in->move_count++] =
		(struct vp_move){ (uint8_t)kind, (uint8_t)reg, (uint8_t)base, (int32_t)offset };
}

/* Notes that an instruction gives a register a value that is not followed. */
static inline void vp_instruction_clobber(struct vp_instruction *in, unsigned reg)
{
	vp_instruction_move(in, VP_MOVE_ADD, reg, VP_NO_REGISTER, 0);
}

/* Each decodes the instruction at the start of `code`. */
struct vp_instruction vp_instruction_x86_64(struct vp_cursor code);
struct vp_instruction vp_instruction_i386(struct vp_cursor code);
struct vp_instruction vp_instruction_arm64(struct vp_cursor code);
