#include "guest-agent/unwind/table.h"

#include "common/go_pclntab.h"

#include <search.h>
#include <stdlib.h>

#define CODE_PER_CACHED_ROW 256
#define FEWEST_CACHED_ROWS 4
#define MOST_CACHED_ROWS 16384
#define JIT_EH_FRAME_ALIGNMENT 8ULL
#define MAX_SEGMENTS 16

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

struct vp_unwind_table {
	const struct vp_unwind_arch *arch;
	struct vp_cursor image;
	struct vp_elf *elf;
	struct vp_cfi *eh_frame, *debug_frame;
	bool has_read_debug_frame; /* which waits until an address is found in no other table */
	struct vp_go_table go;
	struct range segments[MAX_SEGMENTS], stubs[VP_COUNT(stub_sections)];
	size_t segment_count;
	uint64_t entry;
	size_t cache_size; /* a power of two */
	struct cached_row *cache;
	void *rows; /* a tree of the distinct ones, which are few */
};

static void read_layout(struct vp_unwind_table *table)
{
	Elf64_Phdr load;
	for (size_t i = 0; vp_elf_segment(table->elf, i, &load); i++)
		if (load.p_type == PT_LOAD && load.p_flags & PF_X &&
		    table->segment_count < MAX_SEGMENTS)
			table->segments[table->segment_count++] =
				(struct range){ load.p_offset, load.p_filesz, load.p_vaddr };
	Elf64_Shdr section;
	for (size_t i = 0; i < VP_COUNT(stub_sections); i++)
		if (vp_elf_section_named(table->elf, stub_sections[i], &section))
			table->stubs[i] = (struct range){ section.sh_offset, section.sh_size,
							  section.sh_addr };
}

static struct vp_cfi *debug_frame_of(struct vp_unwind_table *table)
{
	if (!table->has_read_debug_frame)
		table->debug_frame = vp_cfi_of_debug_frame(table->elf, table->arch);
	table->has_read_debug_frame = true;
	return table->debug_frame;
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
	struct vp_elf *elf = vp_elf_over(image);
	if (vp_elf_machine(elf) != arch->machine || vp_elf_word_size(elf) != arch->word_size) {
		vp_elf_free(elf);
		return NULL;
	}
	struct vp_unwind_table *table = vp_alloc(sizeof(*table));
	table->arch = arch;
	table->image = image;
	table->elf = elf;
	table->entry = vp_elf_entry(elf);
	table->eh_frame = vp_cfi_of_eh_frame(elf, arch);
	table->go = vp_go_table_of(elf);
	read_layout(table);
	make_cache(table);
	return table;
}

/* The addresses in it are relative, and assume that it follows the code. */
struct vp_unwind_table *vp_unwind_table_new_for_jit(struct vp_cursor eh_frame, uint32_t code_size,
						    const struct vp_unwind_arch *arch)
{
	struct vp_unwind_table *table = vp_alloc(sizeof(*table));
	table->arch = arch;
	table->segments[table->segment_count++] = (struct range){ .size = code_size };
	table->eh_frame = vp_cfi_of_bytes(
		eh_frame, (code_size + JIT_EH_FRAME_ALIGNMENT - 1) & -JIT_EH_FRAME_ALIGNMENT, arch);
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
	vp_cfi_free(table->eh_frame);
	vp_cfi_free(table->debug_frame);
	vp_elf_free(table->elf);
	free(table->cache);
	tdestroy(table->rows, free);
	free(table);
}

static enum vp_row_kind read_cfi_row(const struct vp_unwind_arch *arch,
				     const struct vp_cfi_row *cfi, struct vp_unwind_row *row)
{
	row->cfa = cfi->cfa;
	memcpy(row->restored, cfi->restored, sizeof(row->restored));
	if (row->restored[0].kind == VP_RULE_UNDEFINED)
		return VP_ROW_OUTERMOST;
	/* The ABI preserves these registers, so only the return address can be undefined. */
	for (size_t i = 1; i < arch->restored_count; i++)
		if (row->restored[i].kind == VP_RULE_UNDEFINED)
			row->restored[i].kind = VP_RULE_SAME;
	return cfi->is_signal ? VP_ROW_SIGNAL : VP_ROW_CFI;
}

/* A handler returns to the start of this code, so the offset is that of the byte before it. */
static bool is_sigreturn(const struct vp_unwind_table *table, uint64_t offset)
{
	struct vp_cursor c = table->image;
	vp_cursor_bytes(&c, (offset + 1) & ~3ULL);
	return table->arch->sigreturn.code && vp_cursor_le64(&c) == table->arch->sigreturn.code;
}

/* A signal handler returns to the first byte of its trampoline, so the trampoline's FDE should
 * begin a byte earlier. The one in the 32-bit vDSO of Linux 7 does not. */
static bool find_eh_frame_row(const struct vp_unwind_table *table, uint64_t address,
			      struct vp_cfi_row *row)
{
	return vp_cfi_find_row(table->eh_frame, address, row) ||
	       (vp_cfi_find_row(table->eh_frame, address + 1, row) && row->is_signal);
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
	struct vp_cfi_row cfi;
	if (find_eh_frame_row(table, address, &cfi))
		return read_cfi_row(table->arch, &cfi, row);
	struct vp_go_frame go;
	if (vp_go_find_frame(&table->go, address, &go))
		return read_go_row(&go, row);
	/* Go's own .debug_frame does not say which functions change stacks. */
	if (!table->go.bytes.left && vp_cfi_find_row(debug_frame_of(table), address, &cfi))
		return read_cfi_row(table->arch, &cfi, row);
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
	/* A JIT's table has no code to look at. */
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
