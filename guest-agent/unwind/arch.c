#include "guest-agent/unwind/arch.h"

#include <elf.h>
#include <linux/perf_event.h>

#define X86_CALL_DIRECT 0xe8
#define X86_GROUP_5 0xff /* a call, if the next byte's middle field is 2 */
/* This mask has all registers but the flags and the segments. */
#define X86_PERF_MASK 0xff01ff

/* Returns the length of an indirect call, from its ModRM and SIB bytes. */
static size_t x86_indirect_length(uint8_t modrm, uint8_t sib)
{
	unsigned mode = modrm >> 6, base = modrm & 7;
	if (mode == 3)
		return 2;
	size_t len = base == 4 ? 3 : 2;
	if (mode == 0)
		return len + ((base == 4 ? sib & 7 : base) == 5 ? 4 : 0);
	return len + (mode == 1 ? 1 : 4);
}

static bool x86_ends_in_call(struct vp_cursor code, int64_t *distance)
{
	for (size_t len = 2; len <= 7 && len <= code.left; len++) {
		const uint8_t *at = code.at + code.left - len;
		if (len == 5 && at[0] == X86_CALL_DIRECT) {
			*distance = (int32_t)vp_load32(at + 1);
			return true;
		}
		if (at[0] == X86_GROUP_5 && (at[1] >> 3 & 7) == 2 &&
		    x86_indirect_length(at[1], len > 2 ? at[2] : 0) == len)
			return true;
	}
	return false;
}

/* "push %rbp; mov %rsp, %rbp" has two encodings. HotSpot's compilers leave out the move, and touch
 * the stack further down before the push. */
static bool x86_64_starts_prologue(uint64_t bytes, uint64_t at)
{
	(void)at;
	return (uint32_t)bytes == 0xe5894855 || (uint32_t)bytes == 0xec8b4855 ||
	       (bytes & 0xffff0000ffffffff) == 0x55ff000000248489;
}

static bool i386_starts_prologue(uint64_t bytes, uint64_t at)
{
	(void)at;
	return (bytes & 0xffffff) == 0xe58955 || (bytes & 0xffffff) == 0xec8b55;
}

/* "stp x29, x30, [sp, #-N]!" */
static bool arm64_starts_prologue(uint64_t bytes, uint64_t at)
{
	return at % 4 == 0 && (bytes & 0xffe07fff) == 0xa9a07bfd;
}

/* BL, or BLR with or without authentication. */
static bool arm64_ends_in_call(struct vp_cursor code, int64_t *distance)
{
	uint32_t last = code.left >= 4 ? vp_load32(code.at + code.left - 4) : 0;
	if ((last & 0xfc000000) != 0x94000000)
		return (last & 0xfefff000) == 0xd63f0000;
	*distance = (int32_t)(last << 6) / 16 - 4;
	return true;
}

const struct vp_unwind_arch vp_unwind_x86_64 = {
	.machine = EM_X86_64,
	.word_size = 8,
	.sp = 7,
	.fp = 6,
	.pc = 16,
	.link = 16,
	.restored_count = 8,
	.restored = { 16, 7, 6, 3, 12, 13, 14, 15 },
	.address_mask = UINT64_MAX,
	.perf_mask = X86_PERF_MASK,
	.perf_count = 17,
	.from_perf = { 0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15 },
	.ends_in_call = x86_ends_in_call,
	.decode = vp_instruction_x86_64,
	.starts_prologue = x86_64_starts_prologue,
};

/* These processes run under a 64-bit kernel, which samples its own set of registers. */
const struct vp_unwind_arch vp_unwind_i386 = {
	.machine = EM_386,
	.word_size = 4,
	.sp = 4,
	.fp = 5,
	.pc = 8,
	.link = 8,
	.restored_count = 6,
	.restored = { 8, 4, 5, 3, 6, 7 },
	.address_mask = UINT32_MAX,
	.perf_mask = X86_PERF_MASK,
	.perf_count = 9,
	.from_perf = { 0, 3, 1, 2, 6, 7, 5, 4, 8 },
	.ends_in_call = x86_ends_in_call,
	.decode = vp_instruction_i386,
	.starts_prologue = i386_starts_prologue,
};

const struct vp_unwind_arch vp_unwind_arm64 = {
	.machine = EM_AARCH64,
	.word_size = 8,
	.sp = 31,
	.fp = 29,
	.pc = 32,
	.link = 30,
	.restored_count = 13,
	.restored = { 30, 31, 29, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28 },
	.address_mask = (1ULL << 48) - 1,
	.perf_mask = (1ULL << 33) - 1,
	.perf_count = 33,
	.from_perf = { 0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
		       17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32 },
	/* "mov x8, #139; svc #0". The registers follow a siginfo, the head of a ucontext and the
	 * address of the fault. */
	.sigreturn = { 0xd4000001d2801168, 128 + 176 + 8 },
	.ends_in_call = arm64_ends_in_call,
	.decode = vp_instruction_arm64,
	.starts_prologue = arm64_starts_prologue,
};

const struct vp_unwind_arch *vp_unwind_arch_of(uint64_t abi)
{
#if defined(__x86_64__)
	return abi == PERF_SAMPLE_REGS_ABI_32 ? &vp_unwind_i386 : &vp_unwind_x86_64;
#elif defined(__aarch64__)
	return abi == PERF_SAMPLE_REGS_ABI_32 ? NULL : &vp_unwind_arm64;
#else
	(void)abi;
	return NULL;
#endif
}
