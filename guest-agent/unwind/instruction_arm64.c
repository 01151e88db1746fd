/* The encodings are those of the Arm Architecture Reference Manual, chapter C4. */
#include "guest-agent/unwind/instruction.h"

#define SIZE 4
#define LINK 30
/* This number is the stack pointer in an address or a sum, and zero elsewhere. */
#define SP 31

static unsigned field(uint32_t word, unsigned low, unsigned width)
{
	return word >> low & ((1U << width) - 1);
}

static int64_t signed_field(uint32_t word, unsigned low, unsigned width)
{
	return (int32_t)(word << (32 - low - width)) >> (32 - width);
}

static void go(struct vp_instruction *in, enum vp_flow flow, int64_t instructions)
{
	in->flow = flow;
	in->distance = (instructions - 1) * SIZE;
}

static void describe_branch(struct vp_instruction *in, uint32_t word)
{
	if ((word & 0x7c000000) == 0x14000000) { /* B, BL */
		go(in, word >> 31 ? VP_FLOW_CALL : VP_FLOW_JUMP, signed_field(word, 0, 26));
	} else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
		go(in, VP_FLOW_BRANCH, signed_field(word, 5, 19)); /* B.cond, CBZ, CBNZ */
	} else if ((word & 0x7e000000) == 0x36000000) {
		go(in, VP_FLOW_BRANCH, signed_field(word, 5, 14)); /* TBZ, TBNZ */
	} else if ((word & 0xfe800000) == 0xd6000000) {
		static const enum vp_flow flows[] = { VP_FLOW_COMPUTED, VP_FLOW_CALL,
						      VP_FLOW_RETURN, VP_FLOW_STOP };
		in->flow = flows[field(word, 21, 2)];
		/* RETAA and RETAB name no register. */
		in->through = (uint8_t)(field(word, 5, 5) == SP ? LINK : field(word, 5, 5));
	} else if ((word & 0xff000000) == 0xd4000000 && (word & 0xffe0001f) != 0xd4000001) {
		in->flow = VP_FLOW_STOP; /* any exception but SVC */
	}
}

struct transfer {
	bool loads, is_vector, is_word;
	unsigned base;
};

static void transfer(struct vp_instruction *in, const struct transfer *t, unsigned reg,
		     int64_t offset)
{
	const bool is_followed = !t->is_vector && t->is_word && reg != SP;
	if (!t->loads)
		vp_instruction_move(in, VP_MOVE_STORE, is_followed ? reg : VP_NO_REGISTER, t->base,
				    offset);
	else if (is_followed)
		vp_instruction_move(in, VP_MOVE_LOAD, reg, t->base, offset);
	else if (!t->is_vector && reg != SP)
		vp_instruction_clobber(in, reg);
}

static void describe_transfer(struct vp_instruction *in, uint32_t word)
{
	enum {
		POST_INDEX = 1,
		PRE_INDEX = 3
	};
	const unsigned size = word >> 30, first = field(word, 0, 5);
	struct transfer t = { .loads = field(word, 22, 1),
			      .is_vector = field(word, 26, 1),
			      .is_word = size == 3,
			      .base = field(word, 5, 5) };
	unsigned mode = 0;
	int64_t offset = 0;
	if ((word & 0x3a000000) == 0x28000000) { /* a pair */
		mode = field(word, 23, 2);
		offset = signed_field(word, 15, 7) * (4 << (t.is_vector ? size : size >> 1));
		t.is_word = size == 2;
		const int64_t at = mode == POST_INDEX ? 0 : offset;
		transfer(in, &t, first, at);
		transfer(in, &t, field(word, 10, 5), at + (t.is_word ? 8 : 4));
	} else if ((word & 0x3f800000) == 0x39000000) { /* with a scaled offset */
		transfer(in, &t, first, (int64_t)field(word, 10, 12) << size);
	} else if ((word & 0x3b200000) == 0x38000000) { /* with an offset in bytes */
		mode = field(word, 10, 2);
		offset = signed_field(word, 12, 9);
		if (!field(word, 23, 1))
			transfer(in, &t, first, mode == POST_INDEX ? 0 : offset);
	}
	if (mode == POST_INDEX || mode == PRE_INDEX)
		vp_instruction_move(in, VP_MOVE_ADD, t.base, t.base, offset);
}

static void describe_arithmetic(struct vp_instruction *in, uint32_t word)
{
	const unsigned to = field(word, 0, 5);
	const bool may_write_sp = (word & 0x3f200000) == 0x0b200000 || /* with an extension */
				  ((word & 0x1f800000) == 0x12000000 && field(word, 29, 2) != 3);
	if ((word & 0xbf800000) == 0x91000000) { /* ADD or SUB of an immediate */
		const int64_t amount = (int64_t)field(word, 10, 12) << (field(word, 22, 1) * 12);
		vp_instruction_move(in, VP_MOVE_ADD, to, field(word, 5, 5),
				    field(word, 30, 1) ? -amount : amount);
	} else if ((word & 0xffe0ffe0) == 0xaa0003e0 && to != SP && field(word, 16, 5) != SP) {
		vp_instruction_move(in, VP_MOVE_ADD, to, field(word, 16, 5), 0); /* MOV */
	} else if ((word & 0xffe003ff) == 0xeb2003ff) {
		/* A loop that probes a large frame compares the stack pointer with its goal. */
		vp_instruction_clobber(in, SP);
	} else if (to != SP || may_write_sp) {
		vp_instruction_clobber(in, to);
	}
}

struct vp_instruction vp_instruction_arm64(struct vp_cursor code)
{
	const uint32_t word = vp_cursor_le32(&code);
	struct vp_instruction in = { .size = SIZE };
	if (!(word >> 16))
		in.flow = VP_FLOW_STOP;
	else if ((word & 0x1c000000) == 0x14000000)
		describe_branch(&in, word);
	else if ((word & 0x0a000000) == 0x08000000)
		describe_transfer(&in, word);
	else if ((word & 0x1c000000) == 0x10000000 || (word & 0x0e000000) == 0x0a000000)
		describe_arithmetic(&in, word);
	else if ((word & 0xffa0f81f) == 0x0420501f) /* ADDVL and ADDPL of the stack pointer */
		vp_instruction_clobber(&in, SP);
	return in;
}
