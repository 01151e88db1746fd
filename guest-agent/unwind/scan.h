/* Works out a function's frame from its instructions, where no table describes it.
 *
 * The scan runs the code on the symbolic values of path.h. It takes both ways at a branch, and
 * steps over calls. When it meets a return, those values say where the return address and the
 * caller's registers are at the start.
 *
 * A call may never come back, and the code after it is then another function's. That one returns
 * with the stack as deep as it was at the call, which gives it away. Ways with few calls go first.
 * The code may also be another block with another depth. So a frame that was found beyond a call is
 * checked from the function's entry, once the caller's call has shown where that is. If two ways
 * disagree, or the running call has no way back, the frame counts only if that check confirms it.
 *
 * A function that never returns is scanned from its prologue instead, if it has a known one. */
#pragma once

#include "guest-agent/unwind/path.h"

/* Code to scan. A position in it is an offset in a file, or an address in a process. */
struct vp_code {
	struct vp_cursor image; /* of a file; empty for a process */
	int memory;		/* a process's /proc/PID/mem, or -1 */
	uint64_t start, end;	/* nothing outside is read */
};

enum vp_scan_kind {
	VP_SCAN_NOTHING,
	VP_SCAN_RETURNS,
	VP_SCAN_PROVEN, /* by a prologue or a tail call */
	/* Every way ends in a computed jump. The frame is right only if that leaves the function.
	 */
	VP_SCAN_JUMPS,
};

/* What a frame in a file needs from a scan that starts at the function's entry. */
enum vp_scan_trust {
	VP_TRUST_FULL,
	VP_TRUST_UNLESS_REFUTED,
	VP_TRUST_IF_CONFIRMED,
};

struct vp_scanned_frame {
	uint16_t kind; /* a vp_scan_kind */
	uint8_t trust; /* a vp_scan_trust */
	/* If it is not 0, the frame holds only if the frame pointer is this far above the stack
	 * pointer. Otherwise the prologue that was found is another function's. */
	uint32_t record_at;
	struct vp_value restored[VP_UNWIND_RESTORED_MAX]; /* in the architecture's order */
};

/* Copies code into `out`, and returns how many bytes there were. */
size_t vp_code_read(const struct vp_code *code, uint64_t at, uint8_t *out, size_t size);
/* Returns the frame at an instruction. One that was not interrupted follows a call that is still
 * running. */
struct vp_scanned_frame vp_scan_frame(const struct vp_unwind_arch *arch, const struct vp_code *code,
				      uint64_t pc, bool interrupted);
/* Returns true if a call to `entry` cannot have led to this frame at `pc`, or does not confirm one
 * that needs it. */
bool vp_scan_refutes(const struct vp_unwind_arch *arch, const struct vp_code *code, uint64_t entry,
		     uint64_t pc, bool interrupted, const struct vp_scanned_frame *frame);
/* Returns true if the code at `entry` leads to the instruction that holds the byte at `goal`,
 * without entering a call, and does not return from there. */
bool vp_scan_is_in_last_frame(const struct vp_unwind_arch *arch, const struct vp_code *code,
			      uint64_t entry, uint64_t goal);
/* Returns the end of a call to `callee` in the function at `entry`, or 0 if none is found. */
uint64_t vp_scan_find_call(const struct vp_unwind_arch *arch, const struct vp_code *code,
			   uint64_t entry, uint64_t callee);
