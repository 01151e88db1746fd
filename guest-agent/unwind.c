#include "guest-agent/unwind.h"

/* The stack is aligned to this at a call. */
#define CALL_ALIGNMENT 16

/* Where an address lies. */
struct code {
	struct vp_unwind_table *table; /* NULL outside ELF files */
	uint64_t offset;
	bool unreadable; /* it is in a file whose bytes are not to be had */
};

struct frame {
	struct vp_registers regs;
	bool interrupted; /* it is at any instruction, and not in a call */
};

struct walk {
	const struct vp_unwind_input *input;
	const struct vp_unwind_arch *arch;
	struct vp_stack_copy stack;
	struct frame frame;
	uint64_t floor; /* the callers' frames lie at this address or above */
	bool callee_is_cpython;
	uint64_t first_fp;
};

static bool find_code(const struct walk *w, uint64_t address, struct code *out)
{
	const struct vp_unwind_input *input = w->input;
	size_t low = 0, high = input->map_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (input->maps[middle].end > address)
			high = middle;
		else
			low = middle + 1;
	}
	if (low == input->map_count || input->maps[low].start > address)
		return false;
	const struct vp_unwind_map *map = &input->maps[low];
	*out = (struct code){ .offset = address - map->start + map->offset };
	out->unreadable = map->file && !input->find_table(input->context, map->file, &out->table);
	return true;
}

static bool pushes_return_address(const struct walk *w)
{
	return w->arch->link == w->arch->pc;
}

static uint64_t pc_of(const struct walk *w, const struct frame *frame)
{
	return frame->regs.value[w->arch->pc] & w->arch->address_mask;
}

static bool apply_rule(struct walk *w, const struct vp_rule *rule, uint8_t reg, const uint64_t *cfa,
		       uint64_t *value)
{
	const struct vp_registers *regs = &w->frame.regs;
	switch (rule->kind) {
	case VP_RULE_SAME:
		return vp_register_get(regs, reg, value);
	case VP_RULE_REGISTER:
		if (!vp_register_get(regs, rule->reg, value))
			return false;
		*value += rule->offset;
		return true;
	case VP_RULE_AT_CFA:
		/* An epilogue's rows go on naming the slots of the registers that it has popped. */
		if (w->frame.interrupted && reg != w->arch->pc && *cfa + rule->offset < w->floor)
			return vp_register_get(regs, reg, value);
		return vp_stack_copy_read(&w->stack, *cfa + rule->offset, value);
	case VP_RULE_CFA:
		*value = *cfa + rule->offset;
		return true;
	case VP_RULE_EXPRESSION:
		return vp_expression_evaluate(rule->ops, rule->op_count, regs, &w->stack, cfa,
					      value);
	default:
		return false;
	}
}

static bool find_cfa(struct walk *w, const struct vp_unwind_row *row, uint64_t *cfa)
{
	const struct vp_unwind_arch *arch = w->arch;
	const struct vp_rule *rule = &row->cfa;
	if (rule->kind == VP_RULE_EXPRESSION)
		return vp_expression_evaluate(rule->ops, rule->op_count, &w->frame.regs, &w->stack,
					      NULL, cfa);
	if (rule->kind == VP_RULE_REGISTER && vp_register_get(&w->frame.regs, rule->reg, cfa)) {
		*cfa += rule->offset;
		return true;
	}
	/* On arm64 a frame pointer does not tell the caller's stack pointer. But the caller's own
	 * frame pointer holds the address at which it saved the one before. */
	for (size_t i = 0; i < arch->restored_count && !pushes_return_address(w); i++)
		if (arch->restored[i] == arch->fp && row->restored[i].kind == VP_RULE_AT_CFA &&
		    vp_register_get(&w->frame.regs, arch->fp, cfa)) {
			*cfa -= row->restored[i].offset;
			return true;
		}
	return false;
}

static bool step_by_cfi(struct walk *w, const struct vp_unwind_row *row, struct frame *caller)
{
	const struct vp_unwind_arch *arch = w->arch;
	uint64_t cfa, value;
	if (!find_cfa(w, row, &cfa))
		return false;
	vp_register_set(&caller->regs, arch->sp, cfa);
	for (size_t i = 0; i < arch->restored_count; i++) {
		uint8_t reg = arch->restored[i];
		if (row->restored[i].kind == VP_RULE_SAME && (reg == arch->sp || reg == arch->pc))
			continue;
		if (apply_rule(w, &row->restored[i], reg, &cfa, &value))
			vp_register_set(&caller->regs, i ? reg : arch->pc, value);
	}
	caller->interrupted = row->kind == VP_ROW_SIGNAL;
	return vp_register_get(&caller->regs, arch->pc, &value);
}

static bool step_by_sigreturn(struct walk *w, struct frame *caller)
{
	uint64_t sp, value;
	if (!vp_register_get(&w->frame.regs, w->arch->sp, &sp))
		return false;
	for (uint8_t reg = 0; reg <= w->arch->pc; reg++) {
		uint64_t slot =
			sp + w->arch->sigreturn.registers_at + (uint64_t)reg * w->arch->word_size;
		if (!vp_stack_copy_read(&w->stack, slot, &value))
			return false;
		vp_register_set(&caller->regs, reg, value);
	}
	caller->interrupted = true;
	return true;
}

/* A frame record is the caller's frame pointer, and then the return address. */
static bool step_by_frame_pointer(struct walk *w, struct frame *caller)
{
	const struct vp_unwind_arch *arch = w->arch;
	uint64_t fp, saved_fp, pc;
	if (!vp_register_get(&w->frame.regs, arch->fp, &fp) || fp < w->floor ||
	    fp % arch->word_size || !vp_stack_copy_read(&w->stack, fp, &saved_fp) ||
	    !vp_stack_copy_read(&w->stack, fp + arch->word_size, &pc))
		return false;
	caller->regs.known = 0;
	vp_register_set(&caller->regs, arch->fp, saved_fp);
	vp_register_set(&caller->regs, arch->pc, pc);
	w->floor = fp + 2ULL * arch->word_size;
	if (pushes_return_address(w))
		vp_register_set(&caller->regs, arch->sp, w->floor);
	return true;
}

/* Steps over a frame that has grown by `size` bytes since its call, and that preserves the
 * registers without a word on how. */
static bool step_by_size(struct walk *w, uint64_t size, struct frame *caller)
{
	const struct vp_unwind_arch *arch = w->arch;
	uint64_t sp, fp, pc;
	caller->regs = w->frame.regs;
	if (!pushes_return_address(w)) {
		if (size || !w->frame.interrupted)
			return step_by_frame_pointer(w, caller);
		return vp_register_get(&w->frame.regs, arch->link, &caller->regs.value[arch->pc]);
	}
	if (!vp_register_get(&w->frame.regs, arch->sp, &sp) ||
	    !vp_stack_copy_read(&w->stack, sp + size, &pc))
		return false;
	if (size && vp_register_get(&w->frame.regs, arch->fp, &fp) &&
	    fp == sp + size - arch->word_size && vp_stack_copy_read(&w->stack, fp, &fp))
		vp_register_set(&caller->regs, arch->fp, fp);
	vp_register_set(&caller->regs, arch->sp, sp + size + arch->word_size);
	vp_register_set(&caller->regs, arch->pc, pc);
	return true;
}

/* A JIT's bytes are not at hand, so any address in its code may follow a call. */
static enum vp_call_kind call_from(const struct walk *w, const struct frame *caller,
				   struct code *code)
{
	if (!find_code(w, pc_of(w, caller) - 1, code) || code->unreadable)
		return VP_CALL_NONE;
	return code->table ? vp_unwind_table_call_before(code->table, code->offset + 1)
			   : VP_CALL_OTHER;
}

/* Two kinds of x86 code leave the frame pointer to their caller. A leaf may have pushed nothing,
 * which leaves the stack one word short of aligned. And with -X perf, CPython 3.12 and 3.13 enter
 * each Python function by a jump to a stub that does nothing but align the stack. */
static bool infer_stub(struct walk *w, const struct code *code, struct frame *caller)
{
	const struct frame *frame = &w->frame;
	struct code to;
	uint64_t sp, word = w->arch->word_size;
	if (!pushes_return_address(w) || !vp_register_get(&frame->regs, w->arch->sp, &sp))
		return false;
	bool is_bare = (sp + word) % CALL_ALIGNMENT == 0;
	if (!(frame->interrupted || (w->callee_is_cpython && !is_bare)) ||
	    !step_by_size(w, is_bare ? 0 : word, caller))
		return false;
	enum vp_call_kind call = call_from(w, caller, &to);
	if (call == VP_CALL_NONE || !to.table)
		return false;
	if (!code->table && vp_unwind_table_is_cpython(to.table))
		return true;
	/* An extension module's call into CPython can end in that jump too. */
	return call == VP_CALL_OTHER && (is_bare || (!code->table && w->callee_is_cpython));
}

static bool infer_from_jitdump(struct walk *w, struct frame *caller)
{
	uint64_t address = pc_of(w, &w->frame) - !w->frame.interrupted;
	const struct vp_unwind_row *row =
		w->input->jit ? vp_unwind_jit_row(w->input->jit, w->arch, address) : NULL;
	struct code to;
	*caller = (struct frame){ .interrupted = false };
	return row && row->kind == VP_ROW_CFI && step_by_cfi(w, row, caller) &&
	       call_from(w, caller, &to) != VP_CALL_NONE;
}

static bool infer(struct walk *w, const struct code *code, struct frame *caller)
{
	struct code to;
	/* CPython's stubs are all alike, and too many to keep a table for each. */
	if ((w->callee_is_cpython && infer_stub(w, code, caller)) ||
	    (!code->table && infer_from_jitdump(w, caller)) || infer_stub(w, code, caller))
		return true;
	if (!step_by_frame_pointer(w, caller) || !find_code(w, pc_of(w, caller) - 1, &to))
		return false;
	/* No call leads to the code that a signal handler or a goroutine returns to. */
	uint64_t kind = to.table ? vp_unwind_table_row(to.table, to.offset)->kind : VP_ROW_NONE;
	if (kind == VP_ROW_SIGNAL || kind == VP_ROW_SIGRETURN ||
	    (kind == VP_ROW_OUTERMOST && code->table))
		return true;
	/* If the call went to another function, the frame pointer is that one's, and would skip it.
	 */
	return call_from(w, caller, &to) == VP_CALL_OTHER;
}

static bool step(struct walk *w, const struct vp_unwind_row *row, const struct code *code,
		 struct frame *caller)
{
	switch (row->kind) {
	case VP_ROW_CFI:
	case VP_ROW_SIGNAL:
		return step_by_cfi(w, row, caller);
	case VP_ROW_SIGRETURN:
		return step_by_sigreturn(w, caller);
	case VP_ROW_SIZED:
		return step_by_size(w, row->cfa.offset, caller);
	default:
		return infer(w, code, caller);
	}
}

/* Only a leaf can have no frame of its own, and only a signal handler can be on another stack. */
static bool move_up(struct walk *w, const struct frame *caller)
{
	uint64_t sp, callee_sp;
	if (vp_register_get(&caller->regs, w->arch->sp, &sp)) {
		bool stays =
			vp_register_get(&w->frame.regs, w->arch->sp, &callee_sp) && sp == callee_sp;
		if (!caller->interrupted && (sp < w->floor || (stays && !w->frame.interrupted)))
			return false;
		w->floor = sp;
	}
	w->frame = *caller;
	return true;
}

static struct walk first_frame(const struct vp_unwind_input *input)
{
	const struct vp_unwind_arch *arch = input->arch;
	struct walk w = { .input = input, .arch = arch, .frame.interrupted = true };
	for (size_t i = 0; i < arch->perf_count; i++)
		vp_register_set(&w.frame.regs, arch->from_perf[i],
				arch->word_size == 8 ? input->sampled[i]
						     : (uint32_t)input->sampled[i]);
	w.floor = w.frame.regs.value[arch->sp];
	w.first_fp = w.frame.regs.value[arch->fp];
	w.stack = (struct vp_stack_copy){ .address = w.floor,
					  .bytes = input->stack,
					  .word_size = arch->word_size };
	return w;
}

/* Returns the kernel's return addresses from that of the present frame's record on. */
static struct vp_cursor rest_of_chain(struct walk *w)
{
	struct vp_cursor chain = w->input->chain, none = { 0 };
	uint64_t fp = w->first_fp, wanted;
	if (!vp_register_get(&w->frame.regs, w->arch->fp, &wanted))
		return none;
	for (; fp != wanted && chain.left; vp_cursor_le64(&chain))
		if (!vp_stack_copy_read(&w->stack, fp, &fp))
			return none;
	return chain;
}

/* The first caller must have called just the function that starts at `entry`. Otherwise that has no
 * frame record, and the frame pointer is a caller's, or that of a goroutine which has moved on. */
static void follow_goroutine(struct walk *w, const struct vp_unwind_table *table, uint64_t entry,
			     struct vp_unwound *out)
{
	const uint32_t first = out->depth;
	struct vp_cursor chain = rest_of_chain(w);
	while (chain.left && !out->finished && out->depth < VP_UNWIND_MAX_FRAMES) {
		uint64_t address = (vp_cursor_le64(&chain) & w->arch->address_mask) - 1;
		struct code code;
		if (!find_code(w, address, &code) || code.table != table ||
		    (out->depth == first && !vp_unwind_table_calls(table, code.offset + 1, entry)))
			return;
		uint64_t kind = vp_unwind_table_row(code.table, code.offset)->kind;
		out->finished = kind == VP_ROW_OUTERMOST;
		if (!out->finished &&
		    (kind != VP_ROW_SIZED ||
		     vp_unwind_table_call_before(code.table, code.offset + 1) == VP_CALL_NONE))
			return;
		out->frames[out->depth++] = address;
	}
}

/* Hand-written code can be described wrongly, and a coroutine returns to the first byte of a
 * function, which would pass for the end of the one before. Only an unfinished stack is checked,
 * since that reads the callers' code. */
static void drop_false_callers(const struct walk *w, const bool *has_called, struct vp_unwound *out)
{
	struct code code;
	for (uint32_t i = 0; i < out->depth; i++)
		if (has_called[i] && find_code(w, out->frames[i], &code) && code.table &&
		    vp_unwind_table_call_before(code.table, code.offset + 1) == VP_CALL_NONE)
			out->depth = i;
}

void vp_unwind(const struct vp_unwind_input *input, struct vp_unwound *out)
{
	static const struct vp_unwind_row no_row = { .kind = VP_ROW_NONE };
	struct walk w = first_frame(input);
	uint32_t before_inference = 0; /* the depth at the last one */
	bool has_called[VP_UNWIND_MAX_FRAMES];
	out->depth = out->finished = 0;
	while (out->depth < VP_UNWIND_MAX_FRAMES) {
		uint64_t pc = pc_of(&w, &w.frame), address = pc - !w.frame.interrupted;
		struct code code;
		if (!find_code(&w, address, &code))
			break;
		const struct vp_unwind_row *row =
			code.table ? vp_unwind_table_row(code.table, code.offset) : &no_row;
		bool is_signal = row->kind == VP_ROW_SIGNAL || row->kind == VP_ROW_SIGRETURN;
		has_called[out->depth] = !is_signal && !w.frame.interrupted;
		out->frames[out->depth++] = is_signal ? pc : address;
		out->finished = row->kind == VP_ROW_OUTERMOST;
		if (row->kind == VP_ROW_SWITCH)
			follow_goroutine(&w, code.table, code.offset - row->cfa.offset, out);
		if (out->finished || code.unreadable || row->kind == VP_ROW_SWITCH)
			return;
		if (row->kind == VP_ROW_NONE)
			before_inference = out->depth;
		struct frame caller = { .interrupted = false };
		w.stack.exceeded = false;
		if (!step(&w, row, &code, &caller) || !move_up(&w, &caller))
			break;
		w.callee_is_cpython = code.table && vp_unwind_table_is_cpython(code.table);
	}
	/* Running out of room says nothing against an inference. */
	if (before_inference && !w.stack.exceeded && out->depth < VP_UNWIND_MAX_FRAMES)
		out->depth = before_inference;
	drop_false_callers(&w, has_called, out);
}
