/* The encodings are those of Intel's Software Developer's Manual, volume 2, appendix A. */
#include "guest-agent/unwind/instruction.h"

/* What follows each opcode, in rows of sixteen:
 *
 *   .  nothing          m  ModRM                    x  not an instruction that programs run
 *   b  a byte           B  ModRM and a byte         p  it is a prefix
 *   z  2 or 4 bytes     Z  ModRM and 2 or 4 bytes   g  ModRM, and for TEST an immediate
 *   w  2 bytes          v  2, 4 or 8 bytes          a  an address */
static const uint8_t one_byte_forms[] = "mmmmbzxxmmmmbzxx"
					"mmmmbzxxmmmmbzxx"
					"mmmmbzpxmmmmbzpx"
					"mmmmbzpxmmmmbzpx"
					"................"
					"................"
					"xxxmppppzZbBxxxx"
					"bbbbbbbbbbbbbbbb"
					"BZxBmmmmmmmmmmmm"
					"..........x....."
					"aaaa....bz......"
					"bbbbbbbbvvvvvvvv"
					"BBw.xxBZx.xxxbxx"
					"mmmmxxx.mmmmmmmm"
					"bbbbbbbbzzxb...."
					"pxppx.gg......mm";
static const uint8_t two_byte_forms[] = "mmmmx.xxxxxxxmxx"
					"mmmmmmmmmmmmmmmm"
					"xxxxxxxxmmmmmmmm"
					"x.x..xxxxxxxxxxx"
					"mmmmmmmmmmmmmmmm"
					"mmmmmmmmmmmmmmmm"
					"mmmmmmmmmmmmmmmm"
					"BBBBmmm.xxxxmmmm"
					"zzzzzzzzzzzzzzzz"
					"mmmmmmmmmmmmmmmm"
					"xx.mBmxxxxxmBmmm"
					"mmxmxxmmmxBmmmmm"
					"mmBmBBBm........"
					"mmmmmmmmmmmmmmmm"
					"mmmmmmmmmmmmmmmm"
					"mmmmmmmmmmmmmmmx";

/* Registers as instructions number them. */
enum {
	AX = 0,
	SP = 4,
	BP = 5
};

enum {
	REX_B = 1,
	REX_X = 2,
	REX_R = 4,
	REX_W = 8
};

struct x86_decoder {
	struct vp_cursor code;
	int64_t word_size;
	unsigned rex, map, opcode;
	bool is_16_bit, is_short_address, is_vector;
	/* From ModRM. `base` is a register only if the operand is at it plus `displacement`. */
	bool is_direct, is_fixed_slot;
	unsigned operation, reg, rm, base;
	int64_t displacement, immediate;
	struct vp_instruction out;
};

static int64_t read_signed(struct x86_decoder *d, size_t size)
{
	const unsigned unused = 64 - 8 * (unsigned)size;
	return (int64_t)(vp_cursor_uint(&d->code, size) << unused) >> unused;
}

/* VEX and EVEX take the place of opcodes whose ModRM cannot name a register in 32-bit code. */
static void read_vector_opcode(struct x86_decoder *d)
{
	const unsigned escape = d->opcode;
	if ((escape != 0xc4 && escape != 0xc5 && escape != 0x62) || !d->code.left ||
	    (d->word_size == 4 && *d->code.at < 0xc0))
		return;
	const unsigned first = vp_cursor_u8(&d->code);
	d->is_vector = true;
	d->map = escape == 0xc5 ? 1 : first & 7;
	vp_cursor_bytes(&d->code, escape == 0xc5 ? 0 : escape == 0xc4 ? 1 : 2);
	d->opcode = vp_cursor_u8(&d->code);
}

/* Returns the form of the operands. */
static int read_opcode(struct x86_decoder *d)
{
	for (;;) {
		d->opcode = vp_cursor_u8(&d->code);
		const bool is_rex = d->word_size == 8 && d->opcode >> 4 == 4;
		if (!is_rex && one_byte_forms[d->opcode] != 'p')
			break;
		d->rex = is_rex ? d->opcode : 0;
		d->is_16_bit |= d->opcode == 0x66;
		d->is_short_address |= d->opcode == 0x67;
	}
	if (d->opcode == 0x0f) {
		d->opcode = vp_cursor_u8(&d->code);
		d->map = d->opcode == 0x38 ? 2 : d->opcode == 0x3a ? 3 : 1;
		if (d->map > 1)
			d->opcode = vp_cursor_u8(&d->code);
	} else {
		read_vector_opcode(d);
	}
	if ((d->is_short_address && d->word_size == 4) || (d->is_vector && d->map % 4 == 0))
		return 'x';
	if (d->map > 1)
		return d->map == 3 ? 'B' : 'm';
	if (!d->map)
		return one_byte_forms[d->opcode];
	const int form = two_byte_forms[d->opcode];
	return d->is_vector && form == 'x' ? 'm' : form;
}

static void read_modrm(struct x86_decoder *d)
{
	const unsigned modrm = vp_cursor_u8(&d->code), mode = modrm >> 6;
	const unsigned high_base = d->rex & REX_B ? 8 : 0;
	unsigned base = modrm & 7;
	d->operation = modrm >> 3 & 7;
	d->reg = d->operation | (d->rex & REX_R ? 8 : 0);
	d->rm = base | high_base;
	d->is_direct = mode == 3;
	if (d->is_direct)
		return;
	bool is_indexed = false;
	if (base == SP) {
		const unsigned sib = vp_cursor_u8(&d->code);
		is_indexed = (sib >> 3 & 7) != SP || d->rex & REX_X;
		base = sib & 7;
	}
	const bool has_no_base = mode == 0 && base == BP;
	if (mode || has_no_base)
		d->displacement = read_signed(d, mode == 1 ? 1 : 4);
	d->is_fixed_slot = has_no_base && !is_indexed;
	if (!has_no_base && !is_indexed && !d->is_short_address)
		d->base = base | high_base;
}

static size_t immediate_size(const struct x86_decoder *d, int form)
{
	const size_t usual = d->is_16_bit && !(d->rex & REX_W) ? 2 : 4;
	switch (form) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'z':
	case 'Z':
		return usual;
	case 'v':
		return d->rex & REX_W ? 8 : usual;
	case 'a':
		return d->is_short_address ? 4 : (size_t)d->word_size;
	case 'g':
		return d->operation > 1 ? 0 : d->opcode & 1 ? usual : 1;
	default:
		return 0;
	}
}

static unsigned dwarf_number(const struct x86_decoder *d, unsigned reg)
{
	static const uint8_t of_x86_64[] = { 0, 2, 1, 3, 7, 6, 4, 5 };
	return d->word_size == 8 && reg < 8 ? of_x86_64[reg] : reg;
}

/* Returns a register that can hold a word on its way from the stack. It has the DWARF number of the
 * return address, which no instruction names. */
static uint8_t spare_register(const struct x86_decoder *d)
{
	return d->word_size == 8 ? 16 : 8;
}

static void move(struct x86_decoder *d, enum vp_move_kind kind, unsigned reg, unsigned base,
		 int64_t offset)
{
	vp_instruction_move(&d->out, kind, dwarf_number(d, reg), dwarf_number(d, base), offset);
}

static void clobber(struct x86_decoder *d, unsigned reg)
{
	move(d, VP_MOVE_ADD, reg, VP_NO_REGISTER, 0);
}

static void clobber_rm(struct x86_decoder *d)
{
	if (d->is_direct)
		clobber(d, d->rm);
}

static void push(struct x86_decoder *d, unsigned reg)
{
	move(d, VP_MOVE_STORE, reg, SP, -d->word_size);
	move(d, VP_MOVE_ADD, SP, SP, -d->word_size);
}

static void pop(struct x86_decoder *d, unsigned reg, int64_t more)
{
	if (reg != VP_NO_REGISTER)
		move(d, VP_MOVE_LOAD, reg, SP, 0);
	if (reg != SP)
		move(d, VP_MOVE_ADD, SP, SP, d->word_size + more);
}

static void go(struct x86_decoder *d, enum vp_flow flow)
{
	d->out.flow = flow;
	d->out.distance = d->immediate;
}

static bool has_word_operands(const struct x86_decoder *d)
{
	return d->word_size == 8 ? d->rex & REX_W : !d->is_16_bit;
}

/* MOV in either direction, and LEA. */
static void describe_move(struct x86_decoder *d)
{
	const bool is_word = has_word_operands(d);
	if (d->opcode == 0x89 && d->is_direct)
		move(d, VP_MOVE_ADD, d->rm, is_word ? d->reg : VP_NO_REGISTER, 0);
	else if (d->opcode == 0x89)
		move(d, VP_MOVE_STORE, is_word ? d->reg : VP_NO_REGISTER, d->base, d->displacement);
	else if (!is_word)
		clobber(d, d->reg);
	else if (d->is_direct)
		move(d, VP_MOVE_ADD, d->reg, d->rm, 0);
	else
		move(d, d->opcode == 0x8d ? VP_MOVE_ADD : VP_MOVE_LOAD, d->reg, d->base,
		     d->displacement);
}

static void describe_arithmetic_with_immediate(struct x86_decoder *d)
{
	enum {
		ADD = 0,
		SUB = 5,
		CMP = 7
	};
	if (d->is_direct && has_word_operands(d) && (d->operation == ADD || d->operation == SUB))
		move(d, VP_MOVE_ADD, d->rm, d->rm,
		     d->operation == ADD ? d->immediate : -d->immediate);
	else if (d->operation != CMP)
		clobber_rm(d);
}

static void describe_group_5(struct x86_decoder *d)
{
	switch (d->operation) {
	case 0: /* INC */
	case 1: /* DEC */
		clobber_rm(d);
		break;
	case 2:
		go(d, VP_FLOW_CALL);
		break;
	case 4:
		go(d, d->is_fixed_slot ? VP_FLOW_TAIL_CALL : VP_FLOW_COMPUTED);
		d->out.through = (uint8_t)dwarf_number(d, d->is_direct ? d->rm : VP_NO_REGISTER);
		break;
	case 6:
		if (!d->is_direct)
			move(d, VP_MOVE_LOAD, spare_register(d), d->base, d->displacement);
		push(d, d->is_direct ? d->rm : spare_register(d));
		break;
	default:
		go(d, VP_FLOW_STOP);
	}
}

/* These opcodes come in blocks of eight. Returns false for any other. */
static bool describe_block(struct x86_decoder *d)
{
	const unsigned low = d->opcode & 7, named = low | (d->rex & REX_B ? 8 : 0);
	switch (d->opcode & ~7U) {
	case 0x38:
		/* A loop that probes a large frame page by page compares the stack pointer with its
		 * goal. How often it runs is not known. */
		if (d->is_direct && has_word_operands(d) && low & 1 &&
		    (d->rm == SP || d->reg == SP))
			clobber(d, SP);
		return true;
	case 0x40: /* INC */
	case 0x48: /* DEC */
	case 0xb8: /* MOV of an immediate */
		clobber(d, named);
		return true;
	case 0x50:
		push(d, named);
		return true;
	case 0x58:
		pop(d, named, 0);
		return true;
	case 0x70:
	case 0x78:
		go(d, VP_FLOW_BRANCH);
		return true;
	default:
		break;
	}
	/* The rest below 0x38 are arithmetic: into ModRM's two operands, or into the accumulator.
	 */
	if (d->opcode < 0x38 && low == 1)
		clobber_rm(d);
	else if (d->opcode < 0x38 && low & 1)
		clobber(d, low == 3 ? d->reg : AX);
	return d->opcode < 0x38;
}

static void describe_one_byte(struct x86_decoder *d)
{
	switch (d->opcode) {
	case 0x63: /* MOVSXD */
	case 0x69: /* IMUL */
	case 0x6b:
		clobber(d, d->reg);
		break;
	case 0x68:
	case 0x6a:
	case 0x9c: /* PUSHF */
		push(d, VP_NO_REGISTER);
		break;
	case 0x81:
	case 0x83:
		describe_arithmetic_with_immediate(d);
		break;
	case 0x87: /* XCHG */
		clobber(d, d->reg);
		clobber_rm(d);
		break;
	case 0x89:
	case 0x8b:
	case 0x8d:
		describe_move(d);
		break;
	case 0x8f:
	case 0x9d: /* POPF */
		pop(d, d->is_direct ? d->rm : VP_NO_REGISTER, 0);
		go(d, d->operation ? VP_FLOW_STOP : VP_FLOW_NEXT);
		break;
	case 0x94: /* XCHG with the accumulator */
	case 0x95:
		clobber(d, (d->opcode & 7) | (d->rex & REX_B ? 8 : 0));
		break;
	case 0xc1: /* shifts */
	case 0xc7: /* MOV of an immediate */
	case 0xd1:
	case 0xd3:
		clobber_rm(d);
		break;
	case 0xc2:
	case 0xc3:
		pop(d, spare_register(d), (uint16_t)d->immediate);
		d->out.flow = VP_FLOW_RETURN;
		d->out.through = spare_register(d);
		break;
	case 0xc9: /* LEAVE */
		move(d, VP_MOVE_ADD, SP, BP, 0);
		pop(d, BP, 0);
		break;
	case 0xe0: /* LOOP and JCXZ */
	case 0xe1:
	case 0xe2:
	case 0xe3:
		go(d, VP_FLOW_BRANCH);
		break;
	case 0xe8:
		/* 32-bit code learns its own address by calling the next instruction. */
		if (d->immediate)
			go(d, VP_FLOW_CALL);
		else
			push(d, VP_NO_REGISTER);
		break;
	case 0xe9:
	case 0xeb:
		go(d, VP_FLOW_JUMP);
		break;
	case 0xff:
		describe_group_5(d);
		break;
	default:
		break;
	}
}

static void describe_two_byte(struct x86_decoder *d)
{
	const unsigned row = d->opcode >> 4;
	if (row == 8)
		go(d, VP_FLOW_BRANCH);
	/* CMOV, IMUL, MOVZX and MOVSX */
	else if (row == 4 || d->opcode == 0xaf || (d->opcode & 0xf6) == 0xb6)
		clobber(d, d->reg);
	/* Assembly parks the stack pointer in a vector register, and MOVQ brings it back. */
	else if (d->opcode == 0x7e && d->rex & REX_W)
		clobber_rm(d);
}

static struct vp_instruction decode(struct vp_cursor code, int64_t word_size)
{
	code.left = code.left < VP_INSTRUCTION_MAX_SIZE ? code.left : VP_INSTRUCTION_MAX_SIZE;
	struct x86_decoder d = { .code = code, .word_size = word_size, .base = VP_NO_REGISTER };
	const int form = read_opcode(&d);
	if (form == 'm' || form == 'B' || form == 'Z' || form == 'g')
		read_modrm(&d);
	const size_t size = immediate_size(&d, form);
	d.immediate = size ? read_signed(&d, size) : 0;
	/* Two zero bytes would be an addition, but are memory that holds no code yet. */
	if (form == 'x' || d.code.overrun || (!code.at[0] && !code.at[1]))
		return (struct vp_instruction){ .flow = VP_FLOW_STOP };
	if (!d.map && !describe_block(&d))
		describe_one_byte(&d);
	else if (d.map == 1 && !d.is_vector)
		describe_two_byte(&d);
	d.out.size = (uint8_t)(code.left - d.code.left);
	return d.out;
}

struct vp_instruction vp_instruction_x86_64(struct vp_cursor code)
{
	return decode(code, 8);
}

struct vp_instruction vp_instruction_i386(struct vp_cursor code)
{
	return decode(code, 4);
}
