#include "guest-agent/unwind/infer.h"

/* Where HotSpot's interpreter keeps three stack pointers on x86-64, in words below its frame
 * pointer. They are from frame_x86.hpp. */
#define HOTSPOT_SENDER_SP 1
#define HOTSPOT_LAST_SP 2
#define HOTSPOT_INITIAL_SP 9
#define HOTSPOT_SUBROUTINE_SIZE 256
#define HOTSPOT_MAX_WORDS 4096 /* for a frame's locks, operands or variables */

#define MAX_FRAME_SIZE (8U << 20)

static bool evaluate(struct vp_walk *w, struct vp_value v, uint64_t *value)
{
	if ((v.kind != VP_VALUE_SUM && v.kind != VP_VALUE_STORED) ||
	    !vp_register_get(&w->frame.regs, v.reg, value))
		return false;
	*value += (uint64_t)v.offset;
	return v.kind == VP_VALUE_SUM || vp_stack_copy_read(&w->stack, *value, value);
}

/* V8 enters the first bytecode's handler by "mov (%r15,%r10,8), %rcx; call *%rcx". Each handler
 * then jumps to the next with an empty frame. */
static bool returns_to_v8_dispatch(const struct vp_walk *w, const struct vp_walk_frame *caller)
{
	static const uint8_t dispatch[] = { 0x4b, 0x8b, 0x0c, 0xd7, 0xff, 0xd1 };
	uint8_t bytes[sizeof(dispatch)];
	struct vp_walk_place place;
	uint64_t at;
	if (!vp_walk_locate(w, vp_walk_pc(w, caller) - sizeof(bytes), &place))
		return false;
	const struct vp_code code = vp_walk_code(w, &place, &at);
	return vp_code_read(&code, at, bytes, sizeof(bytes)) == sizeof(bytes) &&
	       !memcmp(bytes, dispatch, sizeof(bytes));
}

/* A JIT changes the targets of its calls, so only the targets in files are checked. */
static bool fits_call(const struct vp_walk *w, const struct vp_walk_place *place,
		      const struct vp_walk_frame *caller, enum vp_scan_trust trust)
{
	struct vp_walk_place call;
	uint64_t entry = 0;
	if (trust == VP_TRUST_FULL || !place->table)
		return true;
	if (vp_walk_locate(w, vp_walk_pc(w, caller) - 1, &call) && call.table == place->table)
		vp_unwind_table_follows_call(call.table, call.offset + 1, &entry);
	return entry ? vp_walk_scan(w, place, entry)->kind != VP_SCAN_NOTHING
		     : trust == VP_TRUST_UNLESS_REFUTED;
}

/* Gives the address above the return address in `top`, if that is on the stack. */
static bool step_by_scan(struct vp_walk *w, const struct vp_walk_place *place,
			 struct vp_walk_frame *caller, uint64_t *top)
{
	const struct vp_unwind_arch *arch = w->arch;
	const struct vp_scanned_frame *scanned = vp_walk_scan(w, place, 0);
	uint64_t sp, fp, value;
	if (scanned->kind == VP_SCAN_NOTHING ||
	    (scanned->record_at && vp_register_get(&w->frame.regs, arch->sp, &sp) &&
	     vp_register_get(&w->frame.regs, arch->fp, &fp) && fp - sp != scanned->record_at))
		return false;
	struct vp_value slot = scanned->restored[0];
	*top = w->floor;
	if (slot.kind == VP_VALUE_STORED) {
		slot.kind = VP_VALUE_SUM;
		if (!evaluate(w, slot, top) || *top < w->floor)
			return false;
		*top += arch->word_size;
	}
	vp_walk_keep_scratch(w, caller);
	for (size_t i = 0; i < arch->restored_count; i++)
		if (evaluate(w, scanned->restored[i], &value))
			vp_register_set(&caller->regs, i ? arch->restored[i] : arch->pc, value);
	/* V8 passes arguments to a tail call by moving the return address down. */
	if (vp_register_get(&caller->regs, arch->sp, &sp) && sp < *top)
		caller->regs.known &= ~(1ULL << arch->sp);
	if (!vp_register_get(&caller->regs, arch->pc, &value) ||
	    !vp_walk_is_return_address(w, value))
		return false;
	if (scanned->kind == VP_SCAN_JUMPS)
		return returns_to_v8_dispatch(w, caller);
	return fits_call(w, place, caller, scanned->trust);
}

/* Newer JDKs store these stack pointers as a number of words from the frame pointer. */
static bool read_hotspot_slot(struct vp_walk *w, uint64_t fp, uint64_t slot, uint64_t *value)
{
	if (!vp_stack_copy_read(&w->stack, fp - slot * 8, value))
		return false;
	if (*value > (uint64_t)-HOTSPOT_MAX_WORDS)
		*value = fp + *value * 8;
	return *value - fp + HOTSPOT_MAX_WORDS * 8ULL < HOTSPOT_MAX_WORDS * 16ULL;
}

/* An interpreter frame ends in a pointer to its last lock, which takes two words, or without locks
 * to that pointer itself. */
static bool is_hotspot_interpreter_frame(struct vp_walk *w, uint64_t fp)
{
	const uint64_t end = fp - HOTSPOT_INITIAL_SP * 8ULL;
	uint64_t locks;
	return w->arch == &vp_unwind_x86_64 && end >= w->floor &&
	       read_hotspot_slot(w, fp, HOTSPOT_INITIAL_SP, &locks) && locks <= end &&
	       (end - locks) % 16 == 0;
}

/* HotSpot aligns the stack for a compiled callee, which leaves a hole with any old word in it. The
 * return address is still where the interpreter pushed it, above the hole. */
static uint64_t lowest_word_in_use(struct vp_walk *w, uint64_t fp)
{
	uint64_t sp, word;
	return !w->frame.interrupted && is_hotspot_interpreter_frame(w, fp) &&
			       read_hotspot_slot(w, fp, HOTSPOT_LAST_SP, &sp) && sp > w->floor &&
			       sp < fp && vp_stack_copy_read(&w->stack, sp - 8, &word) &&
			       word == vp_walk_pc(w, &w->frame)
		       ? sp
		       : w->floor;
}

/* A function may have taken its return address off the stack for a moment. HotSpot's interpreter
 * does so only between two frames, and the caller's then says that it is in a call. */
static bool may_return_by_register(struct vp_walk *w, uint64_t fp)
{
	uint64_t last_sp;
	return w->frame.interrupted &&
	       !(is_hotspot_interpreter_frame(w, fp) &&
		 vp_stack_copy_read(&w->stack, fp - HOTSPOT_LAST_SP * 8ULL, &last_sp) && !last_sp);
}

/* The frame's own address does not count. If the function has called itself, the return address of
 * its first call is there too. HotSpot's interpreter calls the JVM from a subroutine that starts
 * right after its own call, and that is no function either. */
static bool has_other_return_address(struct vp_walk *w, uint64_t fp, uint64_t in_record)
{
	const uint64_t own = vp_walk_pc(w, &w->frame), mask = w->arch->address_mask;
	const uint64_t near = is_hotspot_interpreter_frame(w, fp) ? HOTSPOT_SUBROUTINE_SIZE : 0;
	uint64_t word;
	for (uint8_t reg = may_return_by_register(w, fp) ? w->arch->pc : 0; reg--;)
		if (vp_register_get(&w->frame.regs, reg, &word) && word != own &&
		    (word ^ in_record) & mask && vp_walk_is_return_address(w, word))
			return true;
	for (uint64_t at = lowest_word_in_use(w, fp); at <= fp; at += w->arch->word_size)
		if (!vp_stack_copy_read(&w->stack, at, &word) ||
		    (own - word > near && vp_walk_is_return_address(w, word)))
			return true;
	return false;
}

/* A frame record is the caller's frame pointer, and then the return address. Compiled code also
 * keeps the address of a variable in that register, so in a file the record has to lead on. */
static bool step_by_record(struct vp_walk *w, const struct vp_walk_place *place,
			   struct vp_walk_frame *caller, uint64_t *top)
{
	const struct vp_unwind_arch *arch = w->arch;
	uint64_t fp, saved_fp, pc;
	if (!vp_register_get(&w->frame.regs, arch->fp, &fp) || fp < w->floor ||
	    fp % arch->word_size || !vp_stack_copy_read(&w->stack, fp, &saved_fp) ||
	    (place->table && (saved_fp <= fp || saved_fp - fp > MAX_FRAME_SIZE)) ||
	    !vp_stack_copy_read(&w->stack, fp + arch->word_size, &pc) ||
	    !vp_walk_is_return_address(w, pc) || has_other_return_address(w, fp, pc))
		return false;
	caller->regs.known = 0;
	vp_register_set(&caller->regs, arch->fp, saved_fp);
	vp_register_set(&caller->regs, arch->pc, pc);
	*top = fp + 2ULL * arch->word_size;
	if (vp_unwind_pushes_return_address(arch))
		vp_register_set(&caller->regs, arch->sp, *top);
	return true;
}

/* HotSpot's interpreter puts its variables above the return address, so a compiled caller's frame
 * does not start there. */
static void skip_hotspot_variables(struct vp_walk *w, struct vp_walk_frame *caller, uint64_t top)
{
	uint64_t fp, sp;
	if (vp_register_get(&w->frame.regs, w->arch->fp, &fp) && top == fp + 16 &&
	    is_hotspot_interpreter_frame(w, fp) &&
	    read_hotspot_slot(w, fp, HOTSPOT_SENDER_SP, &sp) && sp >= top)
		vp_register_set(&caller->regs, w->arch->sp, sp);
}

bool vp_walk_infer(struct vp_walk *w, const struct vp_walk_place *place,
		   struct vp_walk_frame *caller)
{
	/* A JIT's code has to be read from its process, which is slow, so its frame record is tried
	 * first. */
	const bool record_first = !place->table && !w->frame.interrupted;
	uint64_t top;
	if (!(record_first && step_by_record(w, place, caller, &top)) &&
	    !step_by_scan(w, place, caller, &top) &&
	    (record_first || !step_by_record(w, place, caller, &top)))
		return false;
	if (!place->table)
		skip_hotspot_variables(w, caller, top);
	w->floor = top;
	return true;
}
