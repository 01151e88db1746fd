/* Runs instructions on symbolic values, along one path through the code. Each register holds what
 * some register held at the path's start, or a word of the stack, plus a constant. */
#pragma once

#include "guest-agent/unwind/arch.h"

#define VP_PATH_SLOTS 16

enum vp_value_kind {
	VP_VALUE_UNKNOWN,
	VP_VALUE_SUM,	 /* a register plus `offset` */
	VP_VALUE_STORED, /* the word at that address */
	VP_VALUE_OPAQUE, /* a stack pointer that was computed, plus `offset`; `reg` numbers it */
};

struct vp_value {
	uint16_t kind, reg;
	int32_t offset;
};

#define VP_UNKNOWN_VALUE ((struct vp_value){ .kind = VP_VALUE_UNKNOWN })

struct vp_path_slot {
	struct vp_value address, value;
};

struct vp_path {
	uint64_t at;
	struct vp_value regs[VP_UNWIND_REGISTERS];
	struct vp_path_slot slots[VP_PATH_SLOTS]; /* what it has stored */
	uint16_t slot_count, opaque_count;
	struct vp_value call_sp; /* the highest stack pointer at a call that may not come back */
	bool has_popped;	 /* its last use of the stack restored a caller's register */
};

/* Returns the value that a register had at the start, plus an offset. */
static inline struct vp_value vp_value_sum(unsigned reg, int64_t offset)
{
	return (struct vp_value){ VP_VALUE_SUM, (uint16_t)reg, (int32_t)offset };
}

/* Returns true if an offset can be added to a value. */
static inline bool vp_value_is_address(struct vp_value v)
{
	return v.kind == VP_VALUE_SUM || v.kind == VP_VALUE_OPAQUE;
}

/* Adds an offset. The result is unknown if the value is no address, or on overflow. */
static inline struct vp_value vp_value_plus(struct vp_value v, int32_t offset)
{
	if (offset &&
	    (!vp_value_is_address(v) || __builtin_add_overflow(v.offset, offset, &v.offset)))
		return VP_UNKNOWN_VALUE;
	return v;
}

/* Returns true if two values are known and differ at most in their offsets. */
static inline bool vp_value_same_base(struct vp_value a, struct vp_value b)
{
	return a.kind != VP_VALUE_UNKNOWN && a.kind == b.kind && a.reg == b.reg;
}

/* Returns true if two values are known to be equal. */
static inline bool vp_value_equal(struct vp_value a, struct vp_value b)
{
	return vp_value_same_base(a, b) && a.offset == b.offset;
}

/* Returns a register's value, which is unknown for a number that the path does not track. */
static inline struct vp_value vp_path_register(const struct vp_path *p, unsigned reg)
{
	return reg < VP_UNWIND_REGISTERS ? p->regs[reg] : VP_UNKNOWN_VALUE;
}

/* Returns true if the path has passed a call that may never return. */
static inline bool vp_path_is_beyond_call(const struct vp_path *p)
{
	return p->call_sp.kind != VP_VALUE_UNKNOWN;
}

/* Returns a path that starts at a position, where each register holds itself. */
struct vp_path vp_path_at(const struct vp_unwind_arch *arch, uint64_t at);
/* Returns the word at an address: what the path has stored there, or what was there before. */
struct vp_value vp_path_load(const struct vp_unwind_arch *arch, const struct vp_path *p,
			     struct vp_value address);
/* Applies an instruction's moves to the registers and the stack. It does not advance `at`. */
void vp_path_run(const struct vp_unwind_arch *arch, struct vp_path *p,
		 const struct vp_instruction *in);
/* Steps over a call, which leaves only the preserved registers known. */
void vp_path_pass_call(const struct vp_unwind_arch *arch, struct vp_path *p, bool comes_back);
/* Returns where the value that `reg` had at the start is now. The result counts from `base`, which
 * is a register that holds an address on the stack. */
struct vp_value vp_path_find_saved(const struct vp_path *p, unsigned reg, unsigned base);
