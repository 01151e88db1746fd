#include "guest-agent/unwind/unwind.h"

#include "guest-agent/unwind/chain.h"
#include "guest-agent/unwind/infer.h"

static bool apply_rule(struct vp_walk *w, const struct vp_cfi_rule *rule, uint8_t reg,
		       const uint64_t *cfa, uint64_t *value)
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

static bool find_cfa(struct vp_walk *w, const struct vp_unwind_row *row, uint64_t *cfa)
{
	const struct vp_unwind_arch *arch = w->arch;
	const struct vp_cfi_rule *rule = &row->cfa;
	if (rule->kind == VP_RULE_EXPRESSION)
		return vp_expression_evaluate(rule->ops, rule->op_count, &w->frame.regs, &w->stack,
					      NULL, cfa);
	if (rule->kind == VP_RULE_REGISTER && vp_register_get(&w->frame.regs, rule->reg, cfa)) {
		*cfa += rule->offset;
		return true;
	}
	/* On arm64 a frame pointer does not determine the caller's stack pointer. But the caller's
	 * own frame pointer holds the address at which the caller saved the previous one. */
	for (size_t i = 0; i < arch->restored_count && !vp_unwind_pushes_return_address(arch); i++)
		if (arch->restored[i] == arch->fp && row->restored[i].kind == VP_RULE_AT_CFA &&
		    vp_register_get(&w->frame.regs, arch->fp, cfa)) {
			*cfa -= row->restored[i].offset;
			return true;
		}
	return false;
}

static bool step_by_cfi(struct vp_walk *w, const struct vp_unwind_row *row,
			struct vp_walk_frame *caller)
{
	const struct vp_unwind_arch *arch = w->arch;
	uint64_t cfa, value;
	if (!find_cfa(w, row, &cfa))
		return false;
	/* Assembly may describe its frame by a scratch register that its callee leaves alone. */
	if (row->kind == VP_ROW_CFI)
		vp_walk_keep_scratch(w, caller);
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

static bool step_by_sigreturn(struct vp_walk *w, struct vp_walk_frame *caller)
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

/* Steps over a frame of Go's, or a linker's stub, which has grown by `size` bytes since its call.
 */
static bool step_by_size(struct vp_walk *w, uint64_t size, struct vp_walk_frame *caller)
{
	const struct vp_unwind_arch *arch = w->arch;
	const bool pushes = vp_unwind_pushes_return_address(arch);
	uint64_t sp, fp, pc;
	if (!vp_register_get(&w->frame.regs, arch->sp, &sp))
		return false;
	const uint64_t record = vp_unwind_go_record(arch, sp, size);
	if (pushes || size ? !vp_stack_copy_read(&w->stack, record + arch->word_size, &pc)
			   : !vp_register_get(&w->frame.regs, arch->link, &pc))
		return false;
	caller->regs = w->frame.regs;
	caller->regs.known &= ~(1ULL << arch->link);
	if (size && vp_register_get(&w->frame.regs, arch->fp, &fp) && fp == record) {
		/* On arm64 a leaf's record starts below the copy. */
		if (!vp_stack_copy_read(&w->stack, record, &fp))
			fp = vp_unwind_go_record(arch, sp + size, 0);
		vp_register_set(&caller->regs, arch->fp, fp);
	}
	vp_register_set(&caller->regs, arch->sp, sp + size + (pushes ? arch->word_size : 0));
	vp_register_set(&caller->regs, arch->pc, pc);
	return true;
}

static bool step_by_jitdump(struct vp_walk *w, struct vp_walk_frame *caller)
{
	uint64_t address = vp_walk_pc(w, &w->frame) - !w->frame.interrupted;
	const struct vp_unwind_row *row =
		w->input->jit ? vp_unwind_jit_row(w->input->jit, w->arch, address) : NULL;
	return row && row->kind == VP_ROW_CFI && step_by_cfi(w, row, caller) &&
	       vp_walk_is_return_address(w, vp_walk_pc(w, caller));
}

static bool step_in_copy(struct vp_walk *w, const struct vp_walk_place *place,
			 const struct vp_unwind_row *row, struct vp_walk_frame *caller)
{
	switch (row->kind) {
	case VP_ROW_CFI:
	case VP_ROW_SIGNAL:
		return step_by_cfi(w, row, caller);
	case VP_ROW_SIGRETURN:
		return step_by_sigreturn(w, caller);
	case VP_ROW_SIZED:
		return step_by_size(w, row->cfa.offset, caller);
	case VP_ROW_NONE:
		return (!place->table && step_by_jitdump(w, caller)) ||
		       vp_walk_infer(w, place, caller);
	default:
		return false;
	}
}

/* Only a leaf can have no frame of its own, and only a signal handler can be on another stack. */
static bool move_up(struct vp_walk *w, const struct vp_walk_frame *caller)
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

static struct vp_walk first_frame(const struct vp_unwind_input *input)
{
	const struct vp_unwind_arch *arch = input->arch;
	struct vp_walk w = { .input = input, .arch = arch, .frame.interrupted = true };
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

static bool step(struct vp_walk *w, const struct vp_walk_place *place,
		 const struct vp_unwind_row *row)
{
	struct vp_walk_frame caller = { .interrupted = false };
	w->stack.exceeded = false;
	if (!w->is_on_chain && step_in_copy(w, place, row, &caller))
		return move_up(w, &caller);
	if (!vp_walk_follow_chain(w, place, row, &caller))
		return false;
	w->frame = caller;
	w->is_on_chain = true;
	return true;
}

/* Hand-written code can be described wrongly, and a coroutine returns to the first byte of a
 * function, which would pass for the end of the one before. Only an unfinished stack is checked,
 * since that reads the callers' code. */
static void drop_false_callers(const struct vp_walk *w, const bool *has_called,
			       struct vp_unwound *out)
{
	struct vp_walk_place place;
	for (uint32_t i = 0; i < out->depth; i++)
		if (has_called[i] && vp_walk_locate(w, out->frames[i], &place) && place.table &&
		    !vp_unwind_table_follows_call(place.table, place.offset + 1, NULL))
			out->depth = i;
}

void vp_unwind(const struct vp_unwind_input *input, struct vp_unwound *out)
{
	static const struct vp_unwind_row no_row = { .kind = VP_ROW_NONE };
	struct vp_walk w = first_frame(input);
	uint32_t before_inference = 0; /* the depth at the last one */
	bool has_called[VP_UNWIND_MAX_FRAMES];
	out->depth = out->finished = 0;
	while (out->depth < VP_UNWIND_MAX_FRAMES) {
		uint64_t pc = vp_walk_pc(&w, &w.frame), address = pc - !w.frame.interrupted;
		struct vp_walk_place place;
		if (!vp_walk_locate(&w, address, &place))
			break;
		const struct vp_unwind_row *row =
			place.table ? vp_unwind_table_row(place.table, place.offset) : &no_row;
		bool is_signal = row->kind == VP_ROW_SIGNAL || row->kind == VP_ROW_SIGRETURN;
		has_called[out->depth] = !is_signal && !w.frame.interrupted;
		out->frames[out->depth++] = is_signal ? pc : address;
		out->finished = row->kind == VP_ROW_OUTERMOST || row->kind == VP_ROW_GOEXIT;
		if (out->finished || place.unreadable)
			return;
		if (row->kind == VP_ROW_NONE || row->kind == VP_ROW_SWITCH ||
		    row->kind == VP_ROW_DETOUR)
			before_inference = out->depth;
		if (!step(&w, &place, row))
			break;
	}
	/* If the walk ended only because the copy or the list of frames did, the inferred step is
	 * not in question. */
	if (before_inference && !w.stack.exceeded && !w.is_on_chain &&
	    out->depth < VP_UNWIND_MAX_FRAMES)
		out->depth = before_inference;
	drop_false_callers(&w, has_called, out);
}
