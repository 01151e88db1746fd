#include "guest-agent/unwind/state.h"

#include <dwarf.h>

#define MAX_OPERANDS 16

struct operands {
	uint64_t value[MAX_OPERANDS];
	size_t count;
};

bool vp_stack_copy_read(struct vp_stack_copy *stack, uint64_t address, uint64_t *value)
{
	if (address < stack->address)
		return false;
	struct vp_cursor c = stack->bytes;
	vp_cursor_bytes(&c, address - stack->address);
	*value = stack->word_size == 8 ? vp_cursor_le64(&c) : vp_cursor_le32(&c);
	stack->exceeded |= c.overrun;
	return !c.overrun;
}

static bool push(struct operands *o, uint64_t value)
{
	if (o->count == MAX_OPERANDS)
		return false;
	o->value[o->count++] = value;
	return true;
}

static bool pop(struct operands *o, uint64_t *value)
{
	if (!o->count)
		return false;
	*value = o->value[--o->count];
	return true;
}

static bool combine(struct operands *o, uint8_t atom)
{
	uint64_t a, b;
	if (!pop(o, &b) || !pop(o, &a))
		return false;
	switch (atom) {
	case DW_OP_plus:
		return push(o, a + b);
	case DW_OP_minus:
		return push(o, a - b);
	case DW_OP_mul:
		return push(o, a * b);
	case DW_OP_and:
		return push(o, a & b);
	case DW_OP_or:
		return push(o, a | b);
	case DW_OP_shl:
		return push(o, b < 64 ? a << b : 0);
	case DW_OP_shr:
		return push(o, b < 64 ? a >> b : 0);
	case DW_OP_ge:
		return push(o, (int64_t)a >= (int64_t)b);
	case DW_OP_lt:
		return push(o, (int64_t)a < (int64_t)b);
	default:
		return false;
	}
}

static bool run(const Dwarf_Op *op, struct operands *o, const struct vp_registers *regs,
		struct vp_stack_copy *stack, const uint64_t *cfa)
{
	uint64_t value;
	if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31)
		return push(o, (uint64_t)(op->atom - DW_OP_lit0));
	if (op->atom >= DW_OP_const1u && op->atom <= DW_OP_consts)
		return push(o, op->number);
	if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
		return vp_register_get(regs, (uint64_t)(op->atom - DW_OP_breg0), &value) &&
		       push(o, value + op->number);
	switch (op->atom) {
	case DW_OP_bregx:
		return vp_register_get(regs, op->number, &value) && push(o, value + op->number2);
	case DW_OP_call_frame_cfa:
		return cfa && push(o, *cfa);
	case DW_OP_plus_uconst:
		return pop(o, &value) && push(o, value + op->number);
	case DW_OP_deref:
		return pop(o, &value) && vp_stack_copy_read(stack, value, &value) && push(o, value);
	case DW_OP_dup:
		return pop(o, &value) && push(o, value) && push(o, value);
	case DW_OP_drop:
		return pop(o, &value);
	case DW_OP_nop:
	case DW_OP_stack_value:
		return true;
	default:
		return combine(o, op->atom);
	}
}

bool vp_expression_evaluate(const Dwarf_Op *ops, size_t count, const struct vp_registers *regs,
			    struct vp_stack_copy *stack, const uint64_t *cfa, uint64_t *result)
{
	struct operands operands = { .count = 0 };
	for (size_t i = 0; i < count; i++)
		if (!run(&ops[i], &operands, regs, stack, cfa))
			return false;
	if (!pop(&operands, result))
		return false;
	return !cfa || ops[count - 1].atom == DW_OP_stack_value ||
	       vp_stack_copy_read(stack, *result, result);
}
