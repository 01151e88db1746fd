#include "guest-agent/unwind/path.h"

struct vp_value vp_path_load(const struct vp_unwind_arch *arch, const struct vp_path *p,
			     struct vp_value address)
{
	for (size_t i = 0; i < p->slot_count; i++)
		if (vp_value_equal(p->slots[i].address, address))
			return p->slots[i].value;
	if (address.kind != VP_VALUE_SUM || (address.reg == arch->sp && address.offset < 0))
		return VP_UNKNOWN_VALUE;
	address.kind = VP_VALUE_STORED;
	return address;
}

/* A prologue's stores come first, so the stores that find no free slot are those of variables. A
 * return address may be pushed at any time, so a later store takes the last slot. */
static void store(const struct vp_unwind_arch *arch, struct vp_path *p, struct vp_value address,
		  struct vp_value value)
{
	const struct vp_value sp = p->regs[arch->sp];
	if (!vp_value_is_address(address) ||
	    (!vp_value_same_base(address, sp) && !vp_value_same_base(address, p->regs[arch->fp])))
		return;
	size_t i = 0;
	while (i < p->slot_count && !vp_value_equal(p->slots[i].address, address))
		i++;
	if (i == p->slot_count && p->slot_count < VP_PATH_SLOTS)
		p->slot_count++;
	p->slots[i < VP_PATH_SLOTS ? i : VP_PATH_SLOTS - 1] =
		(struct vp_path_slot){ address, value };
}

static bool is_preserved(const struct vp_unwind_arch *arch, unsigned reg)
{
	for (size_t i = 1; i < arch->restored_count; i++)
		if (arch->restored[i] == reg)
			return true;
	return false;
}

void vp_path_run(const struct vp_unwind_arch *arch, struct vp_path *p,
		 const struct vp_instruction *in)
{
	const uint8_t sp = arch->sp;
	bool restores = false;
	for (const struct vp_move *m = in->moves; m < in->moves + in->move_count; m++) {
		const struct vp_value address =
			vp_value_plus(vp_path_register(p, m->base), m->offset);
		if (m->kind == VP_MOVE_STORE) {
			store(arch, p, address, vp_path_register(p, m->reg));
			continue;
		}
		p->regs[m->reg] =
			m->kind == VP_MOVE_LOAD ? vp_path_load(arch, p, address) : address;
		restores |= m->kind == VP_MOVE_LOAD && is_preserved(arch, m->reg);
		if (m->reg != sp)
			continue;
		p->has_popped = restores || (p->has_popped && m->offset > 0);
		if (!vp_value_is_address(p->regs[sp]))
			p->regs[sp] = (struct vp_value){ VP_VALUE_OPAQUE, ++p->opaque_count, 0 };
	}
}

void vp_path_pass_call(const struct vp_unwind_arch *arch, struct vp_path *p, bool comes_back)
{
	const struct vp_value sp = p->regs[arch->sp];
	struct vp_value kept[VP_UNWIND_REGISTERS] = { { .kind = VP_VALUE_UNKNOWN } };
	for (size_t i = 1; i < arch->restored_count; i++)
		kept[arch->restored[i]] = p->regs[arch->restored[i]];
	memcpy(p->regs, kept, sizeof(kept));
	if (!comes_back && (!vp_value_same_base(sp, p->call_sp) || sp.offset > p->call_sp.offset))
		p->call_sp = sp;
	p->has_popped = false;
}

struct vp_path vp_path_at(const struct vp_unwind_arch *arch, uint64_t at)
{
	struct vp_path p = { .at = at };
	for (unsigned reg = 0; reg < VP_UNWIND_REGISTERS; reg++)
		p.regs[reg] = reg == arch->pc ? VP_UNKNOWN_VALUE : vp_value_sum(reg, 0);
	return p;
}

struct vp_value vp_path_find_saved(const struct vp_path *p, unsigned reg, unsigned base)
{
	for (size_t i = 0; i < p->slot_count; i++)
		if (vp_value_equal(p->slots[i].value, vp_value_sum(reg, 0)) &&
		    vp_value_same_base(p->slots[i].address, p->regs[base]))
			return (struct vp_value){ VP_VALUE_STORED, (uint16_t)base,
						  (int32_t)((int64_t)p->slots[i].address.offset -
							    p->regs[base].offset) };
	return vp_value_equal(p->regs[reg], vp_value_sum(reg, 0)) ? vp_value_sum(reg, 0)
								  : VP_UNKNOWN_VALUE;
}
