/* What the unwinder knows of each architecture. Registers bear their DWARF numbers. */
#pragma once

#include "guest-agent/unwind/instruction.h"

#define VP_UNWIND_REGISTERS 33
#define VP_UNWIND_RESTORED_MAX 13
/* These are the indexes of the stack pointer and the frame pointer among the restored registers. */
#define VP_UNWIND_RESTORED_SP 1
#define VP_UNWIND_RESTORED_FP 2

/* The code through which a signal handler returns, where it has no call frame information. */
struct vp_sigreturn {
	uint64_t code;
	uint16_t registers_at; /* from the stack pointer to the saved ones, in DWARF's order */
};

struct vp_unwind_arch {
	uint16_t machine; /* of its ELF files */
	uint8_t word_size;
	uint8_t sp, fp, pc;
	/* This register holds the return address. If it is `pc`, a call pushes that address on the
	 * stack instead. */
	uint8_t link;
	/* The registers that a caller gets back: `link`, `sp`, `fp`, and the other preserved ones.
	 */
	uint8_t restored_count, restored[VP_UNWIND_RESTORED_MAX];
	uint64_t address_mask; /* takes the signature off a return address */
	uint64_t perf_mask;    /* the registers to sample */
	uint8_t perf_count;
	uint8_t from_perf[VP_UNWIND_REGISTERS]; /* the number of each sampled one */
	struct vp_sigreturn sigreturn;
	/* Returns true if a call instruction ends where these bytes do. If that is a direct one, it
	 * gives the distance from there to its target. */
	bool (*ends_in_call)(struct vp_cursor code, int64_t *distance);
	struct vp_instruction (*decode)(struct vp_cursor code);
	/* Returns true if these eight bytes, which lie at `at`, are how a frame is begun. */
	bool (*starts_prologue)(uint64_t bytes, uint64_t at);
};

/* Returns true if a call leaves the return address on the stack, and not in a register. */
static inline bool vp_unwind_pushes_return_address(const struct vp_unwind_arch *arch)
{
	return arch->link == arch->pc;
}

/* Returns where Go keeps the frame record of a function whose stack has grown by `size`. */
static inline uint64_t vp_unwind_go_record(const struct vp_unwind_arch *arch, uint64_t sp,
					   uint64_t size)
{
	return sp + (vp_unwind_pushes_return_address(arch) ? size : 0) - arch->word_size;
}

extern const struct vp_unwind_arch vp_unwind_x86_64, vp_unwind_i386, vp_unwind_arm64;

/* Returns the architecture of this machine's processes with a PERF_SAMPLE_REGS_ABI value, or NULL
 * if there is no table for it. */
const struct vp_unwind_arch *vp_unwind_arch_of(uint64_t abi);
