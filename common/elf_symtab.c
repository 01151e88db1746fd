/* A symbol with a size covers just that. One without, here called a label, is the hard case: the
 * code after it may be that of a function whose own symbol was stripped. So a label reaches to the
 * next symbol only in a table that is complete, and otherwise only as far as an FDE vouches for
 * it. It never leaves the function that it starts in, nor enters another. */
#include "common/elf_symtab.h"

#include <stdlib.h>

#define IPLT_STUB_SIZE 16

struct label {
	uint64_t start, section_end;
	uint32_t name;
	uint32_t index;
	bool is_function; /* else it has no type, and may well mark the end of something */
};

struct reader {
	Elf *elf;
	Elf_Data *symbols;
	struct vp_cursor names;
	const struct vp_symtab *bounds;
	struct vp_symtab *sized;
	struct vp_buffer labels;
	bool has_sections, has_locals, is_kernel;
	/* Hidden symbols become local in the link and outlive `ld -x`. Only a local symbol that is
	 * listed under its source file shows that the static functions were kept. */
	bool has_statics;
	size_t iplt_index; /* of the section .iplt, or 0 */
	/* Most symbols are in the section of the one before. */
	size_t section_index;
	GElf_Shdr section;
};

static uint64_t min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

/* The dynamic section does not count its symbols, but the chains of a hash table cover them. */
static uint64_t count_dynamic_symbols(Elf *elf)
{
	uint64_t address = vp_elf_dynamic_value(elf, DT_HASH);
	if (address) {
		struct vp_cursor chains = vp_elf_bytes_at(elf, address + 4, 4);
		return vp_cursor_le32(&chains);
	}
	address = vp_elf_dynamic_value(elf, DT_GNU_HASH);
	struct vp_cursor c = vp_elf_bytes_at(elf, address, address ? 8 * VP_SYMTAB_MAX_SYMBOLS : 0);
	uint32_t buckets = vp_cursor_le32(&c), first = vp_cursor_le32(&c);
	uint32_t filter_words = vp_cursor_le32(&c);
	vp_cursor_le32(&c); /* the filter's shift */
	vp_cursor_array(&c, filter_words, vp_elf_word_size(elf));
	uint64_t last = first;
	for (; buckets && c.left; buckets--) {
		uint32_t chain = vp_cursor_le32(&c);
		last = chain > last ? chain : last;
	}
	vp_cursor_array(&c, last - first, sizeof(uint32_t));
	while (c.left && !(vp_cursor_le32(&c) & 1))
		last++;
	return c.overrun ? 0 : last + 1;
}

static void locate(struct reader *r, uint32_t section_type)
{
	GElf_Shdr header;
	r->iplt_index = elf_ndxscn(vp_elf_section_named(r->elf, ".iplt", &header));
	Elf_Scn *section = vp_elf_section_of_type(r->elf, section_type, &header);
	r->has_sections = elf_nextscn(r->elf, NULL);
	if (section && header.sh_size <= VP_ELF_MAX_PART) {
		r->symbols = elf_getdata(section, NULL);
		r->names = vp_elf_section_bytes(elf_getscn(r->elf, header.sh_link));
	} else if (!r->has_sections && section_type == SHT_DYNSYM) {
		uint64_t size = count_dynamic_symbols(r->elf) *
				gelf_fsize(r->elf, ELF_T_SYM, 1, EV_CURRENT);
		r->symbols = vp_elf_data_at(r->elf, vp_elf_dynamic_value(r->elf, DT_SYMTAB), size,
					    ELF_T_SYM);
		r->names = vp_elf_bytes_at(r->elf, vp_elf_dynamic_value(r->elf, DT_STRTAB),
					   vp_elf_dynamic_value(r->elf, DT_STRSZ));
	}
}

/* Returns the end of the code that a symbol is in, or 0 if it is not in code. */
static uint64_t code_end(struct reader *r, const GElf_Sym *symbol)
{
	if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx >= SHN_LORESERVE)
		return 0;
	if (!r->has_sections)
		return GELF_ST_TYPE(symbol->st_info) == STT_NOTYPE ? 0 : UINT64_MAX;
	if (symbol->st_shndx != r->section_index &&
	    !gelf_getshdr(elf_getscn(r->elf, symbol->st_shndx), &r->section))
		r->section.sh_flags = 0;
	r->section_index = symbol->st_shndx;
	bool inside = r->section.sh_flags & SHF_EXECINSTR &&
		      symbol->st_value - r->section.sh_addr < r->section.sh_size;
	/* LLD moves the symbol of an indirect function to its stub, but leaves it its old size. */
	if (inside && symbol->st_shndx == r->iplt_index)
		return symbol->st_value + IPLT_STUB_SIZE;
	return inside ? r->section.sh_addr + r->section.sh_size : 0;
}

/* Reads either the symbols with public names or the others. Of several names for one address the
 * last added stays, so the public ones are read second. */
static void read_symbols(struct reader *r, bool public)
{
	bool in_source_file = false;
	GElf_Sym symbol;
	for (int i = 0; gelf_getsym(r->symbols, i, &symbol) && !r->sized->truncated; i++) {
		int type = GELF_ST_TYPE(symbol.st_info);
		bool local = GELF_ST_BIND(symbol.st_info) == STB_LOCAL;
		bool is_function = type == STT_FUNC || type == STT_GNU_IFUNC;
		if ((public && local) || (!is_function && type != STT_NOTYPE && type != STT_FILE))
			continue;
		uint8_t first = symbol.st_name < r->names.left ? r->names.at[symbol.st_name] : 0;
		if (type == STT_FILE)
			in_source_file = first;
		/* Arm's mapping symbols start with '$', and an assembler's own labels with '.'. */
		bool named = first &&
			     (is_function || (type == STT_NOTYPE && first != '$' && first != '.'));
		uint64_t end =
			named && public == (!local && first != '_') ? code_end(r, &symbol) : 0;
		if (end <= symbol.st_value)
			continue;
		r->has_locals |= local;
		r->has_statics |= local && in_source_file &&
				  GELF_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT;
		r->is_kernel |= symbol.st_value >> 63;
		if (symbol.st_size) {
			size_t len;
			const char *name =
				vp_elf_string(r->names, symbol.st_name, VP_SYMBOL_NAME_MAX, &len);
			vp_symtab_add(r->sized, symbol.st_value,
				      min(symbol.st_size, end - symbol.st_value), name, len);
		} else if (r->labels.len < VP_SYMTAB_MAX_SYMBOLS * sizeof(struct label)) {
			struct label label = { symbol.st_value, end, symbol.st_name, (uint32_t)i,
					       is_function };
			vp_buffer_put(&r->labels, &label, sizeof(label));
		} else {
			r->sized->truncated = true;
		}
	}
}

/* Of the labels at one address the last is used: a function if there is one. */
static int by_start_then_rank(const void *left, const void *right)
{
	const struct label *a = left, *b = right;
	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	if (a->is_function != b->is_function)
		return a->is_function ? 1 : -1;
	return a->index < b->index ? -1 : a->index > b->index;
}

static bool ends_at(const struct vp_symtab *t, uint64_t address)
{
	const struct vp_symbol *before = vp_symtab_find(t, address - 1);
	return before && before->start + before->size == address;
}

/* Whether every known function in .text has a symbol. The linker's stubs elsewhere have none. */
static bool names_every_function(const struct reader *r, const struct label *labels, size_t count)
{
	GElf_Shdr text;
	if (!vp_elf_section_named(r->elf, ".text", &text))
		return true;
	for (size_t i = 0, next = 0; i < vp_symtab_count(r->bounds); i++) {
		uint64_t start = vp_symtab_at(r->bounds, i)->start;
		uint64_t end = start + vp_symtab_at(r->bounds, i)->size;
		if (start - text.sh_addr >= text.sh_size || vp_symtab_find(r->sized, start) ||
		    vp_symtab_next_start(r->sized, start) < end)
			continue;
		while (next < count &&
		       (labels[next].start < start ||
			(!labels[next].is_function && ends_at(r->sized, labels[next].start))))
			next++;
		if (next == count || labels[next].start >= end)
			return false;
	}
	return true;
}

/* Returns where a label ends at the latest, which is its start if it names nothing. */
static uint64_t reach(const struct reader *r, const struct label *label, bool complete)
{
	uint64_t at = label->start;
	const struct vp_symbol *around = vp_symtab_find(r->sized, at);
	if (around)
		return complete && around->start != at ? around->start + around->size : at;
	uint64_t limit = min(label->section_end, vp_symtab_next_start(r->sized, at));
	const struct vp_symbol *function = vp_symtab_find(r->bounds, at);
	if (!function)
		return complete ? min(limit, vp_symtab_next_start(r->bounds, at)) : at;
	bool may_mark_an_end =
		!label->is_function && (ends_at(r->sized, at) || ends_at(r->bounds, at));
	return complete || !may_mark_an_end ? min(limit, function->start + function->size) : at;
}

/* Gives the labels their sizes, and adds them to the sized symbols. */
static void add_labels(struct reader *r, const struct label *labels, size_t count, bool complete)
{
	VP_AUTO_BUFFER ends = { 0 };
	for (size_t i = 0; i < count; i++)
		vp_buffer_le64(&ends, min(reach(r, &labels[i], complete),
					  i + 1 < count ? labels[i + 1].start : UINT64_MAX));
	size_t before = vp_symtab_count(r->sized);
	struct vp_cursor end = vp_buffer_cursor(&ends);
	for (size_t i = 0, len; i < count; i++) {
		const char *name =
			vp_elf_string(r->names, labels[i].name, VP_SYMBOL_NAME_MAX, &len);
		vp_symtab_add(r->sized, labels[i].start, vp_cursor_le64(&end) - labels[i].start,
			      name, len);
	}
	if (vp_symtab_count(r->sized) > before)
		vp_symtab_finish_nested(r->sized);
}

enum vp_elf_coverage vp_elf_add_symtab(struct vp_symtab *t, Elf *elf, uint32_t section_type,
				       const struct vp_symtab *bounds)
{
	VP_AUTO(vp_symtab_freep)
	struct vp_symtab *own = vp_symtab_count(t) ? vp_symtab_new() : NULL;
	struct reader r = { .elf = elf, .bounds = bounds, .sized = own ? own : t };
	locate(&r, section_type);
	read_symbols(&r, false);
	read_symbols(&r, true);
	vp_symtab_finish_nested(r.sized);

	struct label *labels = (void *)r.labels.data;
	size_t count = r.labels.len / sizeof(*labels);
	if (count)
		qsort(labels, count, sizeof(*labels), by_start_then_rank);
	enum vp_elf_coverage coverage = VP_ELF_STRIPPED;
	/* A kernel's symbols reach to the next one by definition, as they do in kallsyms. */
	if (section_type == SHT_SYMTAB && (r.has_locals || r.is_kernel))
		coverage = r.is_kernel || (r.has_statics && names_every_function(&r, labels, count))
				   ? VP_ELF_COMPLETE
				   : VP_ELF_HOLES;
	/* MiniDebugInfo has local functions, but leaves out those of .dynsym. */
	bool stands_alone = !own && !r.sized->truncated;
	add_labels(&r, labels, count, coverage == VP_ELF_COMPLETE && stands_alone);
	vp_buffer_clear(&r.labels);
	if (own)
		vp_symtab_fill_gaps(t, own);
	return coverage;
}
