#include "guest-agent/unwind/state.h"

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

static bool combine(struct operands *o, uint8_t op)
{
	uint64_t a, b;
	if (!pop(o, &b) || !pop(o, &a))
		return false;
	switch (op) {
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

/* The constants come in pairs of an unsigned and a signed one, of 1, 2, 4 and 8 bytes. */
static uint64_t read_constant(struct vp_cursor *c, uint8_t op)
{
	const size_t size = 1U << (op - DW_OP_const1u) / 2;
	return (op - DW_OP_const1u) % 2 ? vp_cursor_int(c, size) : vp_cursor_uint(c, size);
}

static bool run(struct vp_cursor *c, struct operands *o, const struct vp_registers *regs,
		struct vp_stack_copy *stack)
{
	const uint8_t op = vp_cursor_u8(c);
	uint64_t value;
	if (op >= DW_OP_lit0 && op <= DW_OP_lit31)
		return push(o, (uint64_t)(op - DW_OP_lit0));
	if (op >= DW_OP_const1u && op <= DW_OP_const8s)
		return push(o, read_constant(c, op));
	if (op >= DW_OP_breg0 && op <= DW_OP_breg31)
		return vp_register_get(regs, (uint64_t)(op - DW_OP_breg0), &value) &&
		       push(o, value + vp_cursor_signed_varint(c));
	switch (op) {
	case DW_OP_constu:
		return push(o, vp_cursor_varint(c));
	case DW_OP_consts:
		return push(o, vp_cursor_signed_varint(c));
	case DW_OP_bregx:
		return vp_register_get(regs, vp_cursor_varint(c), &value) &&
		       push(o, value + vp_cursor_signed_varint(c));
	case DW_OP_plus_uconst:
		return pop(o, &value) && push(o, value + vp_cursor_varint(c));
	case DW_OP_deref:
		return pop(o, &value) && vp_stack_copy_read(stack, value, &value) && push(o, value);
	case DW_OP_dup:
		return pop(o, &value) && push(o, value) && push(o, value);
	case DW_OP_drop:
		return pop(o, &value);
	case DW_OP_nop:
		return true;
	default:
		return combine(o, op);
	}
}

bool vp_expression_evaluate(const struct vp_cfi_rule *rule, const struct vp_registers *regs,
			    struct vp_stack_copy *stack, const uint64_t *cfa, uint64_t *result)
{
	/* A register's expression starts with the canonical frame address as its one operand. */
	struct operands operands = { .value[0] = cfa ? *cfa : 0, .count = cfa != NULL };
	struct vp_cursor c = vp_cursor_over(rule->expression, rule->expression_size);
	while (c.left)
		if (!run(&c, &operands, regs, stack))
			return false;
	return !c.overrun && pop(&operands, result);
}
