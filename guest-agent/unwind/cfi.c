#include "guest-agent/unwind/cfi.h"

#include <stdlib.h>
#include <zlib.h>

/* The helper drops its tables when its heap has grown by twice this. */
#define MAX_DEBUG_FRAME (2U << 20)
#define MAX_EXPRESSION 256 /* bytes */
/* Compilers nest DW_CFA_remember_state once. */
#define MAX_REMEMBERED 8

enum {
	/* These three have an operand in their low six bits. */
	DW_CFA_advance_loc = 0x40,
	DW_CFA_offset = 0x80,
	DW_CFA_restore = 0xc0,

	DW_CFA_nop = 0x00,
	DW_CFA_set_loc,
	DW_CFA_advance_loc1,
	DW_CFA_advance_loc2,
	DW_CFA_advance_loc4,
	DW_CFA_offset_extended,
	DW_CFA_restore_extended,
	DW_CFA_undefined,
	DW_CFA_same_value,
	DW_CFA_register,
	DW_CFA_remember_state,
	DW_CFA_restore_state,
	DW_CFA_def_cfa,
	DW_CFA_def_cfa_register,
	DW_CFA_def_cfa_offset,
	DW_CFA_def_cfa_expression,
	DW_CFA_expression,
	DW_CFA_offset_extended_sf,
	DW_CFA_def_cfa_sf,
	DW_CFA_def_cfa_offset_sf,
	DW_CFA_val_offset,
	DW_CFA_val_offset_sf,
	DW_CFA_val_expression,
	DW_CFA_AARCH64_negate_ra_state_with_pc = 0x2c,
	DW_CFA_AARCH64_negate_ra_state,
	DW_CFA_GNU_args_size,
	DW_CFA_GNU_negative_offset_extended,
};

struct vp_cfi {
	const struct vp_unwind_arch *arch;
	struct vp_eh_frame section;
	struct vp_eh_frame_index index;
	/* These back the two above, where the file does not hold them ready to use. */
	struct vp_buffer own_bytes, own_entries;
};

struct index_entry {
	int32_t start, fde;
};

/* The state of a run through the instructions of one FDE. */
struct cfi_run {
	const struct vp_cfi *cfi;
	uint64_t location;
	struct vp_cfi_row row, initial, remembered[MAX_REMEMBERED];
	size_t depth; /* of `remembered` */
};

static int by_start(const void *left, const void *right)
{
	const struct index_entry *a = left, *b = right;
	return (a->start > b->start) - (a->start < b->start);
}

/* Makes a search table like that of .eh_frame_hdr, which `gcc -static` and JITs leave out. */
static void build_index(struct vp_cfi *cfi)
{
	struct vp_eh_frame walk = cfi->section;
	for (struct vp_fde fde; vp_eh_frame_next(&walk, &fde);) {
		const struct index_entry entry = { (int32_t)(fde.start - walk.address),
						   (int32_t)fde.offset };
		vp_buffer_put(&cfi->own_entries, &entry, sizeof(entry));
	}
	if (cfi->own_entries.len)
		qsort(cfi->own_entries.data, cfi->own_entries.len / sizeof(struct index_entry),
		      sizeof(struct index_entry), by_start);
	cfi->index =
		(struct vp_eh_frame_index){ vp_buffer_cursor(&cfi->own_entries), walk.address };
}

struct vp_cfi *vp_cfi_of_eh_frame(struct vp_elf *elf, const struct vp_unwind_arch *arch)
{
	const struct vp_eh_frame section = vp_eh_frame_of(elf);
	if (!section.bytes.left)
		return NULL;
	struct vp_cfi *cfi = vp_alloc(sizeof(*cfi));
	*cfi = (struct vp_cfi){ .arch = arch,
				.section = section,
				.index = vp_eh_frame_index_of(elf) };
	if (!cfi->index.entries.left)
		build_index(cfi);
	return cfi;
}

/* Takes over `bytes`. */
static struct vp_cfi *cfi_of_copy(struct vp_buffer bytes, uint64_t address, bool is_debug_frame,
				  const struct vp_unwind_arch *arch)
{
	if (!bytes.len) {
		vp_buffer_clear(&bytes);
		return NULL;
	}
	struct vp_cfi *cfi = vp_alloc(sizeof(*cfi));
	*cfi = (struct vp_cfi){ .arch = arch,
				.section = { .bytes = vp_buffer_cursor(&bytes),
					     .address = address,
					     .word_size = arch->word_size,
					     .is_debug_frame = is_debug_frame,
					     .fdes_left = UINT64_MAX },
				.own_bytes = bytes };
	build_index(cfi);
	return cfi;
}

struct vp_cfi *vp_cfi_of_bytes(struct vp_cursor eh_frame, uint64_t address,
			       const struct vp_unwind_arch *arch)
{
	struct vp_buffer bytes = { 0 };
	vp_buffer_put(&bytes, eh_frame.at, eh_frame.left);
	return cfi_of_copy(bytes, address, false, arch);
}

static void decompress(struct vp_cursor c, size_t word, struct vp_buffer *out)
{
	const uint32_t method = (uint32_t)vp_cursor_uint(&c, word);
	const uint64_t size = vp_cursor_uint(&c, word);
	vp_cursor_bytes(&c, word); /* alignment */
	if (c.overrun || method != ELFCOMPRESS_ZLIB || !size || size > MAX_DEBUG_FRAME)
		return;
	uLongf len = (uLongf)size;
	if (uncompress(vp_buffer_room(out, len), &len, c.at, c.left) == Z_OK)
		out->len = len;
}

/* `-g` gives this section to a program that is built without unwind tables. It is not loaded, so
 * its index counts from the file's first segment, which is near the code. */
struct vp_cfi *vp_cfi_of_debug_frame(struct vp_elf *elf, const struct vp_unwind_arch *arch)
{
	Elf64_Shdr header;
	Elf64_Phdr load;
	if (!vp_elf_segment_of_type(elf, PT_LOAD, &load))
		return NULL;
	const struct vp_cursor c =
		vp_elf_section_bytes(elf, vp_elf_section_named(elf, ".debug_frame", &header));
	struct vp_buffer bytes = { 0 };
	if (header.sh_flags & SHF_COMPRESSED)
		decompress(c, arch->word_size, &bytes);
	else if (c.left <= MAX_DEBUG_FRAME)
		vp_buffer_put(&bytes, c.at, c.left);
	return cfi_of_copy(bytes, load.p_vaddr, true, arch);
}

void vp_cfi_free(struct vp_cfi *cfi)
{
	if (!cfi)
		return;
	vp_buffer_clear(&cfi->own_bytes);
	vp_buffer_clear(&cfi->own_entries);
	free(cfi);
}

static struct index_entry index_entry_at(const struct vp_cfi *cfi, size_t i)
{
	struct index_entry entry;
	memcpy(&entry, cfi->index.entries.at + i * sizeof(entry), sizeof(entry));
	return entry;
}

static bool find_fde(struct vp_cfi *cfi, uint64_t address, struct vp_fde *fde)
{
	const int64_t wanted = (int64_t)(address - cfi->index.base);
	size_t low = 0, high = cfi->index.entries.left / sizeof(struct index_entry);
	while (low < high) {
		const size_t middle = low + (high - low) / 2;
		if (index_entry_at(cfi, middle).start <= wanted)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low)
		return false;
	const uint64_t at = cfi->index.base + (uint64_t)(int64_t)index_entry_at(cfi, low - 1).fde;
	return vp_eh_frame_at(&cfi->section, at - cfi->section.address, fde) &&
	       address - fde->start < fde->size;
}

static struct vp_cfi_rule offset_rule(enum vp_cfi_rule_kind kind, uint64_t offset)
{
	return (struct vp_cfi_rule){ .kind = (uint16_t)kind, .offset = offset };
}

static struct vp_cfi_rule register_rule(uint64_t reg, uint64_t offset)
{
	if (reg >= VP_UNWIND_REGISTERS)
		return offset_rule(VP_RULE_UNDEFINED, 0);
	return (struct vp_cfi_rule){ .kind = VP_RULE_REGISTER,
				     .reg = (uint16_t)reg,
				     .offset = offset };
}

static struct vp_cfi_rule expression_rule(enum vp_cfi_rule_kind kind, struct vp_cursor *c)
{
	const struct vp_cursor bytes = vp_cursor_take(c, vp_cursor_varint(c));
	if (!bytes.left || bytes.left > MAX_EXPRESSION)
		return offset_rule(VP_RULE_UNDEFINED, 0);
	return (struct vp_cfi_rule){ .kind = (uint16_t)kind,
				     .expression_size = (uint32_t)bytes.left,
				     .expression = bytes.at };
}

/* Returns the DWARF number of the register whose rule is at an index of the row. */
static uint64_t register_at(const struct cfi_run *run, size_t index)
{
	return index ? run->cfi->arch->restored[index] : run->cfi->section.cie.return_register;
}

/* The rules of registers that no caller gets back are not kept. */
static void set_rule(struct cfi_run *run, uint64_t reg, struct vp_cfi_rule rule)
{
	for (size_t i = 0; i < run->cfi->arch->restored_count; i++)
		if (register_at(run, i) == reg)
			run->row.restored[i] = rule;
}

static void restore_rule(struct cfi_run *run, uint64_t reg)
{
	for (size_t i = 0; i < run->cfi->arch->restored_count; i++)
		if (register_at(run, i) == reg)
			run->row.restored[i] = run->initial.restored[i];
}

/* Reads the operands of an instruction that gives a register a rule. Returns false for others. */
static bool read_rule(uint8_t op, uint64_t factor, struct vp_cursor *c, struct vp_cfi_rule *rule)
{
	switch (op) {
	case DW_CFA_undefined:
		*rule = offset_rule(VP_RULE_UNDEFINED, 0);
		return true;
	case DW_CFA_same_value:
		*rule = offset_rule(VP_RULE_SAME, 0);
		return true;
	case DW_CFA_register:
		*rule = register_rule(vp_cursor_varint(c), 0);
		return true;
	case DW_CFA_offset_extended:
		*rule = offset_rule(VP_RULE_AT_CFA, vp_cursor_varint(c) * factor);
		return true;
	case DW_CFA_offset_extended_sf:
		*rule = offset_rule(VP_RULE_AT_CFA, vp_cursor_signed_varint(c) * factor);
		return true;
	case DW_CFA_GNU_negative_offset_extended:
		*rule = offset_rule(VP_RULE_AT_CFA, -vp_cursor_varint(c) * factor);
		return true;
	case DW_CFA_val_offset:
		*rule = offset_rule(VP_RULE_CFA, vp_cursor_varint(c) * factor);
		return true;
	case DW_CFA_val_offset_sf:
		*rule = offset_rule(VP_RULE_CFA, vp_cursor_signed_varint(c) * factor);
		return true;
	case DW_CFA_expression:
		*rule = expression_rule(VP_RULE_AT_EXPRESSION, c);
		return true;
	case DW_CFA_val_expression:
		*rule = expression_rule(VP_RULE_EXPRESSION, c);
		return true;
	default:
		return false;
	}
}

/* An instruction that changes half of the rule is valid only if the rule has those two halves. */
static bool define_cfa(struct vp_cfi_rule *cfa, uint8_t op, uint64_t factor, struct vp_cursor *c)
{
	const bool has_register = op == DW_CFA_def_cfa_register;
	const bool has_both = op == DW_CFA_def_cfa || op == DW_CFA_def_cfa_sf;
	if (!has_both && cfa->kind != VP_RULE_REGISTER)
		return false;
	const uint64_t reg = has_both || has_register ? vp_cursor_varint(c) : cfa->reg;
	uint64_t offset = cfa->offset;
	if (op == DW_CFA_def_cfa_sf || op == DW_CFA_def_cfa_offset_sf)
		offset = vp_cursor_signed_varint(c) * factor;
	else if (!has_register)
		offset = vp_cursor_varint(c);
	*cfa = register_rule(reg, offset);
	return true;
}

/* Runs one instruction. Returns false if it is unknown or out of place. */
static bool execute(struct cfi_run *run, struct vp_cursor *c)
{
	const struct vp_cie *cie = &run->cfi->section.cie;
	const uint8_t op = vp_cursor_u8(c), operand = op & 0x3f;
	switch (op & 0xc0 ? op & 0xc0 : op) {
	case DW_CFA_advance_loc:
		run->location += operand * cie->code_alignment;
		return true;
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		run->location +=
			vp_cursor_uint(c, 1U << (op - DW_CFA_advance_loc1)) * cie->code_alignment;
		return true;
	case DW_CFA_set_loc:
		run->location = vp_eh_frame_address(&run->cfi->section, c);
		return true;
	case DW_CFA_offset:
		set_rule(run, operand,
			 offset_rule(VP_RULE_AT_CFA, vp_cursor_varint(c) * cie->data_alignment));
		return true;
	case DW_CFA_restore:
	case DW_CFA_restore_extended:
		restore_rule(run, op == DW_CFA_restore_extended ? vp_cursor_varint(c) : operand);
		return true;
	case DW_CFA_remember_state:
		if (run->depth == MAX_REMEMBERED)
			return false;
		run->remembered[run->depth++] = run->row;
		return true;
	case DW_CFA_restore_state:
		if (!run->depth)
			return false;
		run->row = run->remembered[--run->depth];
		return true;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_register:
	case DW_CFA_def_cfa_offset:
	case DW_CFA_def_cfa_offset_sf:
		return define_cfa(&run->row.cfa, op, cie->data_alignment, c);
	case DW_CFA_def_cfa_expression:
		run->row.cfa = expression_rule(VP_RULE_EXPRESSION, c);
		return true;
	case DW_CFA_GNU_args_size:
		vp_cursor_varint(c);
		return true;
	/* The walk takes the signature off every return address, whether it is signed or not. */
	case DW_CFA_AARCH64_negate_ra_state:
	case DW_CFA_AARCH64_negate_ra_state_with_pc:
	case DW_CFA_nop:
		return true;
	default:
		break;
	}
	const uint64_t reg = vp_cursor_varint(c);
	struct vp_cfi_rule rule;
	if (!read_rule(op, cie->data_alignment, c, &rule))
		return false;
	set_rule(run, reg, rule);
	return true;
}

static bool run_until(struct cfi_run *run, struct vp_cursor instructions, uint64_t address)
{
	while (instructions.left && run->location <= address)
		if (!execute(run, &instructions))
			return false;
	return !instructions.overrun;
}

bool vp_cfi_find_row(struct vp_cfi *cfi, uint64_t address, struct vp_cfi_row *row)
{
	struct vp_fde fde;
	if (!cfi || !find_fde(cfi, address, &fde))
		return false;
	struct cfi_run run = { .cfi = cfi,
			       .location = fde.start,
			       .row.is_signal = cfi->section.cie.is_signal };
	/* A function leaves alone each preserved register for which it gives no rule. */
	for (size_t i = 0; i < cfi->arch->restored_count; i++)
		run.row.restored[i].kind = VP_RULE_SAME;
	run.initial = run.row;
	if (!run_until(&run, cfi->section.cie.instructions, address))
		return false;
	run.initial = run.row;
	if (!run_until(&run, fde.instructions, address))
		return false;
	*row = run.row;
	return true;
}
