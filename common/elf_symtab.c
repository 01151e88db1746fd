/* A symbol with a size covers just that range. A symbol without a size, here called a label, is the
 * hard case: the code after it may belong to a function whose own symbol was stripped. So a label
 * extends to the next symbol only in a complete table, and otherwise only to the end of the FDE
 * that covers it. A label never leaves the function that it starts in, nor enters another. */
#include "common/elf_symtab.h"

#include <stdlib.h>

#define IPLT_STUB_SIZE 16
#define RANKS 512
/* The first limit is on the bytes of a name that are searched for a suffix, and the second on the
 * length by which names are ranked. */
#define EXAMINED_LENGTH 256
#define COMPARED_LENGTH 30

struct label {
	uint64_t start, section_end;
	uint32_t name;
	uint32_t order;	  /* in which it was read */
	bool is_function; /* else it has no type, and may well mark the end of something */
};

struct symtab_reader {
	Elf *elf;
	Elf_Data *symbols;
	uint64_t function_mask;
	struct vp_cursor names;
	const struct vp_symtab *bounds;
	struct vp_symtab *sized;
	struct vp_buffer labels;
	bool has_sections, has_locals, is_kernel;
	/* Hidden symbols become local in the link and outlive `ld -x`. Only a local symbol that is
	 * listed under its source file shows that the static functions were kept. */
	bool has_statics;
	size_t iplt_index; /* of the section .iplt, or 0 */
	/* The last section is cached, since most symbols are in the same section as the symbol
	 * before. */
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

static void locate(struct symtab_reader *r, uint32_t section_type)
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
static uint64_t code_end(struct symtab_reader *r, const GElf_Sym *symbol)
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

static bool is_function(const GElf_Sym *symbol)
{
	const int type = GELF_ST_TYPE(symbol->st_info);
	return type == STT_FUNC || type == STT_GNU_IFUNC;
}

static bool get_symbol(const struct symtab_reader *r, size_t index, GElf_Sym *symbol)
{
	if (!gelf_getsym(r->symbols, (int)index, symbol))
		return false;
	if (is_function(symbol))
		symbol->st_value &= r->function_mask;
	return true;
}

/* Ranks the names that share an address, from 1 to RANKS - 1. A public name ranks highest, whatever
 * its binding: glibc's `puts` is weak, and `_IO_puts` is not. Ties go to an indirect function over
 * its resolver, then to a name that is not weak, then to one that is not local, and then to the
 * shorter, such as `atan2` over `atan2f64`. */
static uint16_t rank_of(const GElf_Sym *symbol, const char *name, size_t len)
{
	const int binding = GELF_ST_BIND(symbol->st_info);
	const char *version = memchr(name, '@', len);
	len = version ? (size_t)(version - name) : len;
	const bool is_mangled = len > 1 && (name[1] == 'Z' || name[1] == 'R');
	/* A compiler's own aliases have an ending like ".localalias". */
	const bool is_internal =
		(name[0] == '_' && !is_mangled) || (binding == STB_LOCAL && memchr(name, '.', len));
	const int brevity = COMPARED_LENGTH + 1 - (int)min(len, COMPARED_LENGTH);
	return (uint16_t)(!is_internal << 8 |
			  (GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC) << 7 |
			  (binding != STB_WEAK) << 6 | (binding != STB_LOCAL) << 5 | brevity);
}

/* Gives each symbol's rank, which is 0 unless it names code. */
static void rank_symbols(struct symtab_reader *r, struct vp_buffer *ranks)
{
	bool in_source_file = false;
	GElf_Sym symbol;
	while (get_symbol(r, ranks->len / sizeof(uint16_t), &symbol)) {
		const int type = GELF_ST_TYPE(symbol.st_info);
		const bool local = GELF_ST_BIND(symbol.st_info) == STB_LOCAL;
		size_t len = 0;
		const char *name =
			is_function(&symbol) || type == STT_NOTYPE || type == STT_FILE
				? vp_elf_string(r->names, symbol.st_name, EXAMINED_LENGTH, &len)
				: "";
		if (type == STT_FILE)
			in_source_file = len;
		/* Arm's mapping symbols start with '$', and an assembler's own labels with '.'. */
		const bool named = len && (is_function(&symbol) ||
					   (type == STT_NOTYPE && *name != '$' && *name != '.'));
		if (!named || code_end(r, &symbol) <= symbol.st_value) {
			vp_buffer_le16(ranks, 0);
			continue;
		}
		r->has_locals |= local;
		r->has_statics |= local && in_source_file &&
				  GELF_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT;
		r->is_kernel |= symbol.st_value >> 63;
		vp_buffer_le16(ranks, rank_of(&symbol, name, len));
	}
}

static void add_symbol(struct symtab_reader *r, const GElf_Sym *symbol, uint32_t order)
{
	const uint64_t end = code_end(r, symbol);
	if (symbol->st_size) {
		size_t len;
		const char *name =
			vp_elf_string(r->names, symbol->st_name, VP_SYMBOL_NAME_MAX, &len);
		vp_symtab_add(r->sized, symbol->st_value,
			      min(symbol->st_size, end - symbol->st_value), name, len);
	} else if (r->labels.len < VP_SYMTAB_MAX_SYMBOLS * sizeof(struct label)) {
		struct label label = { symbol->st_value, end, symbol->st_name, order,
				       is_function(symbol) };
		vp_buffer_put(&r->labels, &label, sizeof(label));
	} else {
		r->sized->truncated = true;
	}
}

/* The table keeps the last name that is added for an address, so names are added by rising rank. */
static void read_symbols(struct symtab_reader *r)
{
	VP_AUTO_BUFFER ranked = { 0 };
	VP_AUTO_BUFFER sorted = { 0 };
	rank_symbols(r, &ranked);
	const uint16_t *ranks = (void *)ranked.data;
	const size_t count = ranked.len / sizeof(*ranks);
	uint32_t next[RANKS + 1] = { 0 };
	for (size_t i = 0; i < count; i++)
		next[ranks[i] + 1] += ranks[i] != 0;
	for (size_t rank = 1; rank <= RANKS; rank++)
		next[rank] += next[rank - 1];
	uint32_t *indexes = (void *)vp_buffer_room(&sorted, (next[RANKS] + 1) * sizeof(*indexes));
	for (size_t i = 0; i < count; i++)
		if (ranks[i])
			indexes[next[ranks[i]]++] = (uint32_t)i;
	GElf_Sym symbol;
	for (uint32_t i = 0; i < next[RANKS] && !r->sized->truncated; i++)
		if (get_symbol(r, indexes[i], &symbol))
			add_symbol(r, &symbol, i);
}

/* The last label at an address is the one that is used, so functions sort after labels without a
 * type. */
static int by_start_then_rank(const void *left, const void *right)
{
	const struct label *a = left, *b = right;
	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	if (a->is_function != b->is_function)
		return a->is_function ? 1 : -1;
	return a->order < b->order ? -1 : a->order > b->order;
}

static bool ends_at(const struct vp_symtab *t, uint64_t address)
{
	const struct vp_symbol *before = vp_symtab_find(t, address - 1);
	return before && before->start + before->size == address;
}

/* Returns true if every known function in .text has a symbol. The linker's stubs lie elsewhere, and
 * have none. */
static bool names_every_function(const struct symtab_reader *r, const struct label *labels,
				 size_t count)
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
static uint64_t label_limit(const struct symtab_reader *r, const struct label *label, bool complete)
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
static void add_labels(struct symtab_reader *r, const struct label *labels, size_t count,
		       bool complete)
{
	VP_AUTO_BUFFER ends = { 0 };
	for (size_t i = 0; i < count; i++)
		vp_buffer_le64(&ends, min(label_limit(r, &labels[i], complete),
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
	struct symtab_reader r = { .elf = elf,
				   .function_mask = vp_elf_function_mask(elf),
				   .bounds = bounds,
				   .sized = own ? own : t };
	locate(&r, section_type);
	read_symbols(&r);
	vp_symtab_finish_nested(r.sized);

	struct label *labels = (void *)r.labels.data;
	size_t count = r.labels.len / sizeof(*labels);
	if (count)
		qsort(labels, count, sizeof(*labels), by_start_then_rank);
	enum vp_elf_coverage coverage = VP_ELF_STRIPPED;
	/* A kernel's symbols extend to the next one by definition, as they do in kallsyms. */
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
