#include "guest-agent/unwind/chain.h"

#include <dwarf.h>

/* Finds the present frame pointer among those that the kernel has passed. */
static bool join_chain(struct vp_walk *w)
{
	uint64_t fp = w->first_fp, wanted;
	if (!vp_register_get(&w->frame.regs, w->arch->fp, &wanted))
		return false;
	for (w->chain = w->input->chain; fp != wanted && w->chain.left; vp_cursor_le64(&w->chain))
		if (!vp_stack_copy_read(&w->stack, fp, &fp))
			return false;
	return true;
}

/* arm64 describes a frame by the stack pointer even if it has a record. A function that has saved
 * the pair points the frame pointer at it before its first call. */
static bool cfi_has_record(const struct vp_walk *w, const struct vp_unwind_row *row)
{
	const struct vp_unwind_arch *arch = w->arch;
	const struct vp_cfi_rule *pc = &row->restored[0],
				 *fp = &row->restored[VP_UNWIND_RESTORED_FP];
	/* This is gcc's form for a frame that it has aligned. */
	if (fp->kind == VP_RULE_EXPRESSION)
		return fp->op_count <= 2 &&
		       fp->ops[fp->op_count - 1].atom == DW_OP_breg0 + arch->fp &&
		       !fp->ops[fp->op_count - 1].number;
	if (pc->kind != VP_RULE_AT_CFA || fp->kind != VP_RULE_AT_CFA ||
	    pc->offset != fp->offset + arch->word_size)
		return false;
	if (row->cfa.kind == VP_RULE_REGISTER && row->cfa.reg == arch->fp)
		return row->cfa.offset + fp->offset == 0;
	return !vp_unwind_pushes_return_address(arch) && !w->frame.interrupted;
}

static bool code_has_record(const struct vp_walk *w, const struct vp_walk_place *place)
{
	const struct vp_unwind_arch *arch = w->arch;
	const struct vp_scanned_frame *scanned = vp_walk_scan(w, place, 0);
	const struct vp_value pc = scanned->restored[0],
			      fp = scanned->restored[VP_UNWIND_RESTORED_FP];
	if ((scanned->kind != VP_SCAN_RETURNS && scanned->kind != VP_SCAN_PROVEN) ||
	    scanned->trust == VP_TRUST_IF_CONFIRMED || pc.kind != VP_VALUE_STORED ||
	    fp.kind != VP_VALUE_STORED || pc.reg != fp.reg ||
	    (int64_t)pc.offset - fp.offset != arch->word_size)
		return false;
	if (fp.reg == arch->fp)
		return !fp.offset;
	return !vp_unwind_pushes_return_address(arch) && !w->frame.interrupted;
}

static bool has_record(const struct vp_walk *w, const struct vp_walk_place *place,
		       const struct vp_unwind_row *row)
{
	switch (row->kind) {
	case VP_ROW_CFI:
		return cfi_has_record(w, row);
	case VP_ROW_SIZED: /* Go gives a record to every frame that has a size. */
		return row->cfa.offset &&
		       (!w->frame.interrupted ||
			w->frame.regs.value[w->arch->fp] ==
				vp_unwind_go_record(w->arch, w->frame.regs.value[w->arch->sp],
						    row->cfa.offset));
	case VP_ROW_NONE:
		return code_has_record(w, place);
	default:
		return false;
	}
}

/* Gives the start of the function in the same file that the chain's next record belongs to. */
static bool find_owner(const struct vp_walk *w, const struct vp_walk_place *place, uint64_t *entry)
{
	struct vp_cursor chain = w->chain;
	struct vp_walk_place call;
	return vp_walk_locate(w, (vp_cursor_le64(&chain) & w->arch->address_mask) - 1, &call) &&
	       call.table == place->table &&
	       vp_unwind_table_follows_call(call.table, call.offset + 1, entry) && *entry;
}

/* Before Go 1.21, the functions that switch to the system stack have no frame record, so the next
 * record is their caller's. That record is valid only if the goroutine still waits for them. */
static bool leave_system_stack(struct vp_walk *w, const struct vp_walk_place *place,
			       const struct vp_unwind_row *row, uint64_t *pc)
{
	const uint64_t entry = place->offset - row->cfa.offset;
	uint64_t owner;
	if (!find_owner(w, place, &owner))
		return false;
	if (owner == entry) {
		*pc = vp_cursor_le64(&w->chain);
		return true;
	}
	const struct vp_code code = vp_unwind_table_code(place->table, owner);
	const uint64_t call_end =
		row->kind == VP_ROW_DETOUR ? vp_scan_find_call(w->arch, &code, owner, entry) : 0;
	*pc = call_end - place->map->offset + place->map->start;
	return call_end;
}

bool vp_walk_follow_chain(struct vp_walk *w, const struct vp_walk_place *place,
			  const struct vp_unwind_row *row, struct vp_walk_frame *caller)
{
	uint64_t pc;
	if (!w->is_on_chain && !join_chain(w))
		return false;
	if (row->kind == VP_ROW_SWITCH || row->kind == VP_ROW_DETOUR) {
		if (!leave_system_stack(w, place, row, &pc))
			return false;
	} else if (has_record(w, place, row)) {
		pc = vp_cursor_le64(&w->chain);
	} else {
		return false;
	}
	*caller = (struct vp_walk_frame){ .interrupted = false };
	vp_register_set(&caller->regs, w->arch->pc, pc);
	return vp_walk_is_return_address(w, pc);
}
