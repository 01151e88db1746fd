#include "guest-agent/unwind/table.h"

#include "common/go_pclntab.h"
#include "guest-agent/unwind/debug_frame.h"
#include "guest-agent/unwind/image.h"

#include <dwarf.h>
#include <search.h>
#include <stdlib.h>

#define CODE_PER_CACHED_ROW 256
#define FEWEST_CACHED_ROWS 4
#define MOST_CACHED_ROWS 16384
#define JIT_EH_FRAME_ALIGNMENT 8ULL
#define MAX_SEGMENTS 16
#define MAX_PROGRAM_HEADERS 256
#define MAX_OPS 64
#define EMPTY_INDEX_SIZE 12 /* of an .eh_frame_hdr without a search table */
/* The dynamic linker's entry code has no call frame information, and is shorter than this. */
#define ENTRY_CODE_SIZE 96

static const char *const stub_sections[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };

struct range {
	uint64_t offset, size, address;
};

struct cached_row {
	uint64_t key; /* the offset plus one */
	const struct vp_unwind_row *row;
};

struct cfi {
	struct vp_buffer image; /* if the section has no search table */
	Elf *elf;
	Dwarf_CFI *rows;
};

struct vp_unwind_table {
	const struct vp_unwind_arch *arch;
	struct vp_cursor image;
	Elf *elf;
	struct cfi eh_frame, debug_frame;
	bool has_read_debug_frame; /* which waits until an address is found in no other table */
	struct vp_go_table go;
	struct range segments[MAX_SEGMENTS], stubs[VP_COUNT(stub_sections)];
	size_t segment_count;
	uint64_t entry;
	size_t cache_size; /* a power of two */
	struct cached_row *cache;
	void *rows; /* a tree of the distinct ones, which are few */
};

static Dwarf_Frame *frame_at(const struct cfi *cfi, uint64_t address)
{
	Dwarf_Frame *frame;
	return cfi->rows && dwarf_cfi_addrframe(cfi->rows, address, &frame) == 0 ? frame : NULL;
}

static void read_layout(struct vp_unwind_table *table)
{
	GElf_Phdr load;
	for (int i = 0; i < MAX_PROGRAM_HEADERS && gelf_getphdr(table->elf, i, &load); i++)
		if (load.p_type == PT_LOAD && load.p_flags & PF_X &&
		    table->segment_count < MAX_SEGMENTS)
			table->segments[table->segment_count++] =
				(struct range){ load.p_offset, load.p_filesz, load.p_vaddr };
	GElf_Shdr section;
	for (size_t i = 0; i < VP_COUNT(stub_sections); i++)
		if (vp_elf_section_named(table->elf, stub_sections[i], &section))
			table->stubs[i] = (struct range){ section.sh_offset, section.sh_size,
							  section.sh_addr };
}

static void open_cfi(struct cfi *cfi, const uint8_t *image, size_t size)
{
	cfi->elf = elf_memory((char *)image, size);
	cfi->rows = cfi->elf ? dwarf_getcfi_elf(cfi->elf) : NULL;
}

static void index_cfi(struct cfi *cfi, struct vp_eh_frame walk, const struct vp_unwind_arch *arch)
{
	vp_unwind_image_build(walk, arch->machine, &cfi->image);
	open_cfi(cfi, cfi->image.data, cfi->image.len);
}

static void close_cfi(struct cfi *cfi)
{
	dwarf_cfi_end(cfi->rows);
	elf_end(cfi->elf);
	vp_buffer_clear(&cfi->image);
}

/* libdw overlooks a search table whose section comes after .eh_frame, as gold puts it. With the
 * section headers cut off, it goes by the program header instead. */
static void open_eh_frame(struct vp_unwind_table *table, const GElf_Ehdr *header)
{
	const struct vp_eh_frame walk = vp_eh_frame_of(table->elf);
	const size_t size = header->e_shoff && header->e_shoff < table->image.left
				    ? (size_t)header->e_shoff
				    : table->image.left;
	GElf_Phdr index;
	if (!vp_elf_segment_of_type(table->elf, PT_GNU_EH_FRAME, &index) ||
	    index.p_filesz <= EMPTY_INDEX_SIZE || index.p_offset >= size ||
	    (uintptr_t)walk.bytes.at - (uintptr_t)table->image.at >= size)
		index_cfi(&table->eh_frame, walk, table->arch);
	else
		open_cfi(&table->eh_frame, table->image.at, size);
}

static Dwarf_Frame *debug_frame_at(struct vp_unwind_table *table, uint64_t address)
{
	if (!table->has_read_debug_frame && table->elf) {
		VP_AUTO_BUFFER bytes = { 0 };
		vp_debug_frame_as_eh_frame(table->elf, &bytes);
		if (bytes.len)
			index_cfi(&table->debug_frame,
				  (struct vp_eh_frame){ .bytes = vp_buffer_cursor(&bytes),
							.address = table->segments[0].address,
							.word_size = table->arch->word_size,
							.fdes_left = UINT64_MAX },
				  table->arch);
	}
	table->has_read_debug_frame = true;
	return frame_at(&table->debug_frame, address);
}

static void make_cache(struct vp_unwind_table *table)
{
	uint64_t code = 0;
	for (size_t i = 0; i < table->segment_count; i++)
		code += table->segments[i].size;
	table->cache_size = FEWEST_CACHED_ROWS;
	while (table->cache_size < MOST_CACHED_ROWS &&
	       table->cache_size < code / CODE_PER_CACHED_ROW)
		table->cache_size *= 2;
	table->cache = vp_alloc(table->cache_size * sizeof(*table->cache));
}

struct vp_unwind_table *vp_unwind_table_new(struct vp_cursor image,
					    const struct vp_unwind_arch *arch)
{
	elf_version(EV_CURRENT);
	Elf *elf = elf_memory((char *)image.at, image.left);
	GElf_Ehdr header;
	if (!gelf_getehdr(elf, &header) || header.e_machine != arch->machine ||
	    header.e_ident[EI_DATA] != ELFDATA2LSB || vp_elf_word_size(elf) != arch->word_size) {
		elf_end(elf);
		return NULL;
	}
	struct vp_unwind_table *table = vp_alloc(sizeof(*table));
	table->arch = arch;
	table->image = image;
	table->elf = elf;
	table->entry = header.e_entry;
	open_eh_frame(table, &header);
	table->go = vp_go_table_of(elf);
	read_layout(table);
	make_cache(table);
	return table;
}

/* The addresses in a JIT's .eh_frame are relative, and assume that the section follows the code. */
struct vp_unwind_table *vp_unwind_table_new_for_jit(struct vp_cursor eh_frame, uint32_t code_size,
						    const struct vp_unwind_arch *arch)
{
	elf_version(EV_CURRENT);
	struct vp_unwind_table *table = vp_alloc(sizeof(*table));
	table->arch = arch;
	table->segments[table->segment_count++] = (struct range){ .size = code_size };
	index_cfi(&table->eh_frame,
		  (struct vp_eh_frame){ .bytes = eh_frame,
					.address = (code_size + JIT_EH_FRAME_ALIGNMENT - 1) &
						   -JIT_EH_FRAME_ALIGNMENT,
					.word_size = arch->word_size,
					.fdes_left = UINT64_MAX },
		  arch);
	make_cache(table);
	return table;
}

const struct vp_unwind_arch *vp_unwind_table_arch(const struct vp_unwind_table *table)
{
	return table->arch;
}

void vp_unwind_table_free(struct vp_unwind_table *table)
{
	if (!table)
		return;
	close_cfi(&table->eh_frame);
	close_cfi(&table->debug_frame);
	elf_end(table->elf);
	free(table->cache);
	tdestroy(table->rows, free);
	free(table);
}

/* libdw keeps the operations of a true expression for as long as the file is open. */
static struct vp_cfi_rule expression_rule(const Dwarf_Op *ops, size_t count)
{
	if (!count || count > MAX_OPS)
		return (struct vp_cfi_rule){ .kind = VP_RULE_UNDEFINED };
	return (struct vp_cfi_rule){ .kind = VP_RULE_EXPRESSION,
				     .op_count = (uint16_t)count,
				     .ops = ops };
}

static struct vp_cfi_rule register_rule(uint64_t reg, uint64_t offset)
{
	return (struct vp_cfi_rule){ .kind = reg < VP_UNWIND_REGISTERS ? VP_RULE_REGISTER
								       : VP_RULE_UNDEFINED,
				     .reg = (uint8_t)reg,
				     .offset = offset };
}

static struct vp_cfi_rule cfa_rule(Dwarf_Frame *frame)
{
	Dwarf_Op *ops = NULL;
	size_t count;
	if (dwarf_frame_cfa(frame, &ops, &count) < 0)
		count = 0;
	return count == 1 && ops->atom == DW_OP_bregx ? register_rule(ops->number, ops->number2)
						      : expression_rule(ops, count);
}

/* libdw spells the simple rules as expressions too, in the caller's memory. */
static bool read_rule(Dwarf_Frame *frame, int reg, struct vp_cfi_rule *out)
{
	Dwarf_Op simple[3], *ops;
	size_t count;
	if (dwarf_frame_register(frame, reg, simple, &ops, &count) < 0)
		return false;
	if (!count)
		*out = (struct vp_cfi_rule){ .kind = ops ? VP_RULE_UNDEFINED : VP_RULE_SAME };
	else if (ops != simple)
		*out = expression_rule(ops, count);
	else if (ops->atom == DW_OP_regx)
		*out = register_rule(ops->number, 0);
	else
		*out = (struct vp_cfi_rule){
			.kind = ops[count - 1].atom == DW_OP_stack_value ? VP_RULE_CFA
									 : VP_RULE_AT_CFA,
			.offset = count > 1 && ops[1].atom == DW_OP_plus_uconst ? ops[1].number : 0
		};
	return true;
}

static enum vp_row_kind read_cfi(const struct vp_unwind_arch *arch, Dwarf_Frame *frame,
				 struct vp_unwind_row *row)
{
	bool is_signal = false;
	int link = dwarf_frame_info(frame, NULL, NULL, &is_signal);
	row->cfa = cfa_rule(frame);
	for (size_t i = 0; i < arch->restored_count; i++) {
		struct vp_cfi_rule *rule = &row->restored[i];
		if (!read_rule(frame, i ? arch->restored[i] : link, rule))
			return VP_ROW_NONE;
		/* libdw's defaults leave out some preserved registers, such as rbx. */
		if (i && rule->kind == VP_RULE_UNDEFINED)
			rule->kind = VP_RULE_SAME;
	}
	if (row->restored[0].kind == VP_RULE_UNDEFINED)
		return VP_ROW_OUTERMOST;
	return is_signal ? VP_ROW_SIGNAL : VP_ROW_CFI;
}

/* A handler returns to the start of this code, so the offset is that of the byte before it. */
static bool is_sigreturn(const struct vp_unwind_table *table, uint64_t offset)
{
	struct vp_cursor c = table->image;
	vp_cursor_bytes(&c, (offset + 1) & ~3ULL);
	return table->arch->sigreturn.code && vp_cursor_le64(&c) == table->arch->sigreturn.code;
}

/* A signal handler returns to the first byte of its trampoline, so the trampoline's FDE should
 * begin a byte earlier. The FDE in the 32-bit vDSO of Linux 7 does not. */
static Dwarf_Frame *signal_frame_at(const struct vp_unwind_table *table, uint64_t address)
{
	Dwarf_Frame *frame = frame_at(&table->eh_frame, address);
	bool is_signal = false;
	if (frame && dwarf_frame_info(frame, NULL, NULL, &is_signal) >= 0 && is_signal)
		return frame;
	free(frame);
	return NULL;
}

static bool is_stub(const struct vp_unwind_table *table, uint64_t offset)
{
	for (size_t i = 0; i < VP_COUNT(table->stubs); i++)
		if (offset - table->stubs[i].offset < table->stubs[i].size)
			return true;
	return false;
}

static const struct range *segment_of(const struct vp_unwind_table *table, uint64_t offset)
{
	for (const struct range *s = table->segments; s < table->segments + table->segment_count;
	     s++)
		if (offset - s->offset < s->size)
			return s;
	return NULL;
}

static enum vp_row_kind read_go_row(const struct vp_go_frame *go, struct vp_unwind_row *row)
{
	row->cfa.offset = go->switches_stacks ? go->offset : (uint64_t)go->size;
	if (go->is_outermost)
		return VP_ROW_GOEXIT;
	if (go->switches_stacks)
		return go->comes_back ? VP_ROW_DETOUR : VP_ROW_SWITCH;
	return go->size < 0 ? VP_ROW_NONE : VP_ROW_SIZED;
}

/* A library's entry point is just its first function, which returns. */
static bool is_entry_code(const struct vp_unwind_table *table, uint64_t offset, uint64_t address)
{
	const uint64_t into = address - table->entry;
	const struct vp_code code = vp_unwind_table_code(table, offset);
	return table->entry && into < ENTRY_CODE_SIZE &&
	       vp_scan_is_in_last_frame(table->arch, &code, offset - into, offset);
}

static enum vp_row_kind read_row(struct vp_unwind_table *table, uint64_t offset,
				 struct vp_unwind_row *row)
{
	const struct range *segment = segment_of(table, offset);
	if (!segment)
		return VP_ROW_NONE;
	if (is_sigreturn(table, offset))
		return VP_ROW_SIGRETURN;
	uint64_t address = offset - segment->offset + segment->address;
	Dwarf_Frame *frame = frame_at(&table->eh_frame, address);
	if (!frame)
		frame = signal_frame_at(table, address + 1);
	struct vp_go_frame go;
	if (!frame && vp_go_find_frame(&table->go, address, &go))
		return read_go_row(&go, row);
	/* Go's own .debug_frame does not say which functions change stacks. */
	if (!frame && !table->go.bytes.left)
		frame = debug_frame_at(table, address);
	if (frame) {
		enum vp_row_kind kind = read_cfi(table->arch, frame, row);
		free(frame);
		return kind;
	}
	if (is_entry_code(table, offset, address))
		return VP_ROW_OUTERMOST;
	/* Not every linker describes its stubs. */
	return is_stub(table, offset) ? VP_ROW_SIZED : VP_ROW_NONE;
}

static int by_bytes(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct vp_unwind_row));
}

static const struct vp_unwind_row *intern(struct vp_unwind_table *table,
					  const struct vp_unwind_row *row)
{
	const void **node = tsearch(row, &table->rows, by_bytes);
	if (!node)
		abort();
	if (*node == row)
		*node = memcpy(vp_alloc(sizeof(*row)), row, sizeof(*row));
	return *node;
}

const struct vp_unwind_row *vp_unwind_table_row(struct vp_unwind_table *table, uint64_t offset)
{
	struct cached_row *slot =
		&table->cache[(offset * 0x9e3779b97f4a7c15 >> 32) & (table->cache_size - 1)];
	if (slot->key != offset + 1) {
		slot->key = offset + 1;
		struct vp_unwind_row row = { 0 };
		row.kind = read_row(table, offset, &row);
		slot->row = intern(table, &row);
	}
	return slot->row;
}

bool vp_unwind_table_follows_call(const struct vp_unwind_table *table, uint64_t offset,
				  uint64_t *target)
{
	int64_t distance = 0;
	/* A JIT's table has no code to check. */
	const bool follows = !table->image.left ||
			     (offset <= table->image.left &&
			      table->arch->ends_in_call(
				      vp_cursor_over(table->image.at, (size_t)offset), &distance));
	if (target)
		*target = distance ? offset + (uint64_t)distance : 0;
	return follows;
}

struct vp_code vp_unwind_table_code(const struct vp_unwind_table *table, uint64_t offset)
{
	const struct range *segment = segment_of(table, offset);
	return (struct vp_code){ table->image, -1, segment ? segment->offset : 0,
				 segment ? segment->offset + segment->size : 0 };
}
