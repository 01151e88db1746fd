#include "common/go_pclntab.h"

#define GO_1_2 0xfffffffbU
#define GO_1_16 0xfffffffaU
#define GO_1_18 0xfffffff0U
#define GO_1_20 0xfffffff1U

#define PREAMBLE_SIZE 8
/* The words of the header, and of the runtime's moduledata, that say where Go's code starts. */
#define HEADER_TEXT_WORD 2
#define MODULE_TEXT_WORD 22
#define MAX_SEGMENTS 32
#define MAX_CANDIDATES 16 /* for the table or the moduledata, in a file without sections */
/* Offsets in a function's record since Go 1.18, and its flags. */
#define RECORD_SP_TABLE 16
#define RECORD_FLAGS_1_18 37
#define RECORD_FLAGS_1_20 41
#define FLAG_TOP_FRAME 1
#define FLAG_WRITES_SP 2

struct header {
	size_t word_size;
	size_t field_size; /* of an address or offset in the list of functions */
	bool relative;	   /* whether addresses count from the start of Go's code */
	uint8_t quantum;   /* the unit of the steps between instructions */
	uint64_t count;
	struct vp_cursor list; /* pairs of an address and an offset into `records`, and an end */
	struct vp_cursor records, names, value_tables;
};

static struct vp_cursor from_offset(struct vp_cursor c, uint64_t offset)
{
	vp_cursor_bytes(&c, offset);
	return c;
}

static bool read_header(struct vp_cursor table, struct header *h)
{
	struct vp_cursor c = table;
	uint32_t magic = vp_cursor_le32(&c);
	h->relative = magic == GO_1_18 || magic == GO_1_20;
	if ((!h->relative && magic != GO_1_16 && magic != GO_1_2) || vp_cursor_le16(&c))
		return false;
	uint8_t quantum = vp_cursor_u8(&c);
	h->word_size = vp_cursor_u8(&c);
	if ((quantum != 1 && quantum != 2 && quantum != 4) ||
	    (h->word_size != 4 && h->word_size != 8))
		return false;
	h->quantum = quantum;
	h->field_size = h->relative ? 4 : h->word_size;
	h->count = vp_cursor_uint(&c, h->word_size);
	h->list = c;
	h->records = h->names = table;
	if (magic != GO_1_2) {
		vp_cursor_array(&c, h->relative ? 2 : 1,
				h->word_size); /* files, start of the code */
		h->names = from_offset(table, vp_cursor_uint(&c, h->word_size));
		vp_cursor_array(&c, 2, h->word_size); /* units and files */
		h->value_tables = from_offset(table, vp_cursor_uint(&c, h->word_size));
		h->list = h->records = from_offset(table, vp_cursor_uint(&c, h->word_size));
	}
	if (c.overrun || !h->count || h->count >= h->list.left / (2 * h->field_size))
		return false;
	/* A function's record repeats its address, which other bytes are unlikely to do. */
	c = h->list;
	uint64_t first = vp_cursor_uint(&c, h->field_size);
	c = from_offset(h->records, vp_cursor_uint(&c, h->field_size));
	return vp_cursor_uint(&c, h->field_size) == first && !c.overrun;
}

bool vp_go_parse_pclntab(struct vp_symtab *t, struct vp_cursor table, uint64_t text)
{
	struct header h;
	if (!read_header(table, &h))
		return false;
	uint64_t start = vp_cursor_uint(&h.list, h.field_size), base = h.relative ? text : 0;
	for (uint64_t i = 0; i < h.count && !t->truncated; i++) {
		struct vp_cursor record =
			from_offset(h.records, vp_cursor_uint(&h.list, h.field_size));
		uint64_t end = vp_cursor_uint(&h.list, h.field_size);
		bool agrees = vp_cursor_uint(&record, h.field_size) == start;
		size_t len;
		const char *name =
			vp_elf_string(h.names, vp_cursor_le32(&record), VP_SYMBOL_NAME_MAX, &len);
		if (agrees && !record.overrun && end > start)
			vp_symtab_add(t, base + start, end - start, name, len);
		start = end;
	}
	return true;
}

struct relocation {
	uint64_t place, value;
};

static struct vp_cursor relocations_of(Elf *elf)
{
	return vp_elf_bytes_at(elf, vp_elf_dynamic_value(elf, DT_RELA),
			       vp_elf_dynamic_value(elf, DT_RELASZ));
}

static struct relocation next_relocation(struct vp_cursor *c, size_t word)
{
	const uint64_t place = vp_cursor_uint(c, word);
	vp_cursor_bytes(c, word); /* its type */
	return (struct relocation){ place, vp_cursor_uint(c, word) };
}

/* Reads a pointer. In a position-independent file, the value may be only in its relocation. */
static uint64_t pointer_at(Elf *elf, uint64_t address)
{
	size_t word = vp_elf_word_size(elf);
	struct vp_cursor c = vp_elf_bytes_at(elf, address, word);
	uint64_t value = vp_cursor_uint(&c, word);
	if (value)
		return value;
	for (c = relocations_of(elf); c.left;) {
		const struct relocation r = next_relocation(&c, word);
		if (r.place == address)
			return r.value;
	}
	return 0;
}

/* With cgo, Go's code does not start where .text does. Since Go 1.26 the table's header no longer
 * says where, and only the moduledata does. `module` is its address, or 0. */
static struct vp_go_table table_at(Elf *elf, struct vp_cursor bytes, uint64_t address,
				   uint64_t module)
{
	const size_t word = vp_elf_word_size(elf);
	struct header h;
	if (!read_header(bytes, &h))
		return (struct vp_go_table){ 0 };
	if (!h.relative)
		return (struct vp_go_table){ bytes, 0 };
	uint64_t text = pointer_at(elf, address + PREAMBLE_SIZE + HEADER_TEXT_WORD * word);
	if (!text && module)
		text = pointer_at(elf, module + MODULE_TEXT_WORD * word);
	return text ? (struct vp_go_table){ bytes, text } : (struct vp_go_table){ 0 };
}

/* Moves on to the next table in some bytes that are loaded at `address`. */
static bool find_header(struct vp_cursor *c, uint64_t *address)
{
	struct header h;
	for (; c->left && !read_header(*c, &h); *address += 4)
		vp_cursor_bytes(c, 4);
	return c->left;
}

/* The moduledata starts with a pointer to the table. Its second word points into the table, or is
 * the table's length. */
static bool is_module(Elf *elf, uint64_t at, uint64_t table, size_t size)
{
	const uint64_t second = pointer_at(elf, at + vp_elf_word_size(elf));
	return second && (second - table < size || second <= size);
}

/* Returns the address of the moduledata that points to a table, or 0. */
static uint64_t find_module(Elf *elf, uint64_t table, size_t size)
{
	const size_t word = vp_elf_word_size(elf);
	unsigned tries = 0;
	GElf_Phdr load;
	for (int i = 0; i < MAX_SEGMENTS && gelf_getphdr(elf, i, &load); i++) {
		if (load.p_type != PT_LOAD || !(load.p_flags & PF_W))
			continue;
		uint64_t at = (load.p_vaddr + word - 1) & -(uint64_t)word;
		for (struct vp_cursor c = vp_elf_bytes_at(elf, at, load.p_filesz); c.left;
		     at += word)
			if (vp_cursor_uint(&c, word) == table && tries++ < MAX_CANDIDATES &&
			    is_module(elf, at, table, size))
				return at;
	}
	for (struct vp_cursor c = relocations_of(elf); c.left;) {
		const struct relocation r = next_relocation(&c, word);
		if (r.value == table && tries++ < MAX_CANDIDATES &&
		    is_module(elf, r.place, table, size))
			return r.place;
	}
	return 0;
}

/* A program can embed another Go program as data. Only the program's own table has a moduledata
 * that points to it. */
static struct vp_go_table search_segments(Elf *elf)
{
	unsigned tries = 0;
	GElf_Phdr load;
	for (int i = 0; i < MAX_SEGMENTS && gelf_getphdr(elf, i, &load); i++) {
		uint64_t address = (load.p_vaddr + 3) & ~3ULL;
		struct vp_cursor c =
			vp_elf_bytes_at(elf, address, load.p_type == PT_LOAD ? load.p_filesz : 0);
		for (; find_header(&c, &address) && tries++ < MAX_CANDIDATES; address += 4) {
			const uint64_t module = find_module(elf, address, c.left);
			if (module)
				return table_at(elf, c, address, module);
			vp_cursor_bytes(&c, 4);
		}
	}
	return (struct vp_go_table){ 0 };
}

/* Returns the section that holds the table. An external linker merges that of a
 * position-independent file into .data.rel.ro. */
static Elf_Scn *find_section(Elf *elf, GElf_Shdr *header)
{
	Elf_Scn *section = vp_elf_section_named(elf, ".gopclntab", header);
	if (!section)
		section = vp_elf_section_named(elf, ".data.rel.ro.gopclntab", header);
	if (!section && (vp_elf_section_named(elf, ".go.buildinfo", header) ||
			 vp_elf_section_named(elf, ".note.go.buildid", header)))
		section = vp_elf_section_named(elf, ".data.rel.ro", header);
	return section;
}

struct vp_go_table vp_go_table_of(Elf *elf)
{
	if (!elf_nextscn(elf, NULL))
		return search_segments(elf);
	GElf_Shdr section = { 0 };
	struct vp_cursor c = vp_elf_section_bytes(find_section(elf, &section));
	uint64_t address = section.sh_addr;
	if (!find_header(&c, &address))
		return (struct vp_go_table){ 0 };
	const bool has_module = vp_elf_section_named(elf, ".go.module", &section) &&
				pointer_at(elf, section.sh_addr) == address;
	return table_at(elf, c, address, has_module ? section.sh_addr : 0);
}

void vp_go_add_functions(struct vp_symtab *t, Elf *elf)
{
	struct vp_go_table table = vp_go_table_of(elf);
	if (!table.bytes.left)
		return;
	VP_AUTO(vp_symtab_freep) struct vp_symtab *functions = vp_symtab_new();
	vp_go_parse_pclntab(functions, table.bytes, table.text);
	vp_symtab_finish(functions);
	vp_symtab_fill_gaps(t, functions);
}

/* A table of values is a list of pairs: a change to the value, in zigzag form, and the number of
 * instructions for which the result holds. Returns -1 past its end. */
static int64_t value_at(struct vp_cursor c, uint8_t quantum, uint64_t offset)
{
	int64_t value = -1;
	for (uint64_t end = 0; end <= offset;) {
		uint32_t change = (uint32_t)vp_cursor_varint(&c);
		uint32_t steps = (uint32_t)vp_cursor_varint(&c);
		if (c.overrun || !steps || (!change && end))
			return -1;
		value += change & 1 ? -(int64_t)(change >> 1) - 1 : change >> 1;
		end += (uint64_t)steps * quantum;
	}
	return value;
}

bool vp_go_find_frame(const struct vp_go_table *table, uint64_t address, struct vp_go_frame *out)
{
	struct header h;
	if (!read_header(table->bytes, &h) || !h.relative)
		return false;
	const size_t pair = 2 * h.field_size;
	uint64_t offset = address - table->text, low = 0, high = h.count;
	while (high - low > 1) {
		uint64_t middle = low + (high - low) / 2;
		*(vp_load32(h.list.at + middle * pair) <= offset ? &low : &high) = middle;
	}
	uint32_t start = vp_load32(h.list.at + low * pair);
	if (offset < start || offset >= vp_load32(h.list.at + high * pair))
		return false;
	struct vp_cursor record =
		from_offset(h.records, vp_load32(h.list.at + low * pair + h.field_size));
	struct vp_cursor c = from_offset(record, RECORD_SP_TABLE);
	uint32_t sp_table = vp_cursor_le32(&c);
	c = from_offset(record, vp_load32(table->bytes.at) == GO_1_18 ? RECORD_FLAGS_1_18
								      : RECORD_FLAGS_1_20);
	uint8_t flags = vp_cursor_u8(&c);
	if (c.overrun)
		return false;
	out->is_outermost = flags & FLAG_TOP_FRAME;
	out->switches_stacks = flags & FLAG_WRITES_SP;
	c = from_offset(record, h.field_size);
	struct vp_cursor names = from_offset(h.names, vp_cursor_le32(&c));
	const char *name = out->switches_stacks ? vp_cursor_string(&names) : "";
	out->comes_back =
		!strcmp(name, "runtime.asmcgocall") || !strcmp(name, "runtime.systemstack");
	out->offset = offset - start;
	out->size =
		sp_table && !out->switches_stacks
			? value_at(from_offset(h.value_tables, sp_table), h.quantum, offset - start)
			: -1;
	return true;
}
