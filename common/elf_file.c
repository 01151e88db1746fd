#include "common/elf_file.h"

#include "common/io.h"

#include <stdlib.h>

/* A real program has a few dozen, and the kernel refuses to run one with over about a thousand. */
#define MAX_PROGRAM_HEADERS 2048
/* A sparse file can claim any number at no cost. */
#define MAX_SECTIONS (1U << 20)
#define MAX_DYNAMIC_BYTES (64U << 10)

/* A range of the file that has been read into memory. */
struct elf_part {
	struct elf_part *next;
	uint64_t offset, size;
	uint8_t bytes[];
};

struct vp_elf {
	int fd; /* -1 if the whole file is in `image` */
	struct vp_cursor image;
	struct elf_part *parts;
	size_t word_size;
	uint16_t machine;
	uint64_t entry;
	struct vp_cursor segments, sections; /* the two tables of headers */
	size_t section_names;		     /* the index of that section */
};

static struct vp_cursor slice(struct vp_cursor c, uint64_t offset, uint64_t size)
{
	vp_cursor_bytes(&c, offset);
	const uint8_t *bytes = vp_cursor_bytes(&c, size);
	return c.overrun ? vp_cursor_over(NULL, 0) : vp_cursor_over(bytes, (size_t)size);
}

/* Returns a range of the file, or nothing unless all of the range is there. */
static struct vp_cursor read_part(struct vp_elf *elf, uint64_t offset, uint64_t size)
{
	const struct vp_cursor nothing = { 0 };
	if (!size || size > VP_ELF_MAX_PART || offset > INT64_MAX - size)
		return nothing;
	if (elf->fd < 0)
		return slice(elf->image, offset, size);
	for (const struct elf_part *p = elf->parts; p; p = p->next)
		if (offset >= p->offset && offset + size <= p->offset + p->size)
			return vp_cursor_over(p->bytes + (offset - p->offset), (size_t)size);
	/* The last byte is read first, so that a false size allocates nothing. */
	uint8_t last;
	struct elf_part *part = vp_pread_all(elf->fd, &last, 1, offset + size - 1) == 0
					? malloc(sizeof(*part) + (size_t)size)
					: NULL;
	if (!part || vp_pread_all(elf->fd, part->bytes, (size_t)size, offset) < 0) {
		free(part);
		return nothing;
	}
	*part = (struct elf_part){ elf->parts, offset, size };
	elf->parts = part;
	return vp_cursor_over(part->bytes, (size_t)size);
}

static size_t section_header_size(const struct vp_elf *elf)
{
	return elf->word_size == 8 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr);
}

static size_t program_header_size(const struct vp_elf *elf)
{
	return elf->word_size == 8 ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
}

/* A count or index that does not fit the file header's 16 bits is in the first section header. */
static void read_section_headers(struct vp_elf *elf, uint64_t offset, uint64_t count)
{
	const size_t size = section_header_size(elf);
	Elf64_Shdr first;
	elf->sections = read_part(elf, offset, size);
	if (!vp_elf_section(elf, 0, &first))
		return;
	if (!count)
		count = first.sh_size;
	if (elf->section_names == SHN_XINDEX)
		elf->section_names = first.sh_link;
	elf->sections = read_part(elf, offset, count <= MAX_SECTIONS ? count * size : 0);
}

static bool read_headers(struct vp_elf *elf)
{
	const uint8_t *ident = read_part(elf, 0, EI_NIDENT).at;
	if (!ident || memcmp(ident, ELFMAG, SELFMAG) != 0 || ident[EI_DATA] != ELFDATA2LSB ||
	    (ident[EI_CLASS] != ELFCLASS32 && ident[EI_CLASS] != ELFCLASS64))
		return false;
	const size_t word = elf->word_size = ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
	struct vp_cursor c = read_part(elf, 0, word == 8 ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr));
	vp_cursor_bytes(&c, EI_NIDENT + 2); /* e_ident, e_type */
	elf->machine = vp_cursor_le16(&c);
	vp_cursor_le32(&c); /* e_version */
	elf->entry = vp_cursor_uint(&c, word);
	const uint64_t segments_at = vp_cursor_uint(&c, word);
	const uint64_t sections_at = vp_cursor_uint(&c, word);
	vp_cursor_bytes(&c, 8); /* e_flags, e_ehsize, e_phentsize */
	size_t segment_count = vp_cursor_le16(&c);
	vp_cursor_le16(&c); /* e_shentsize */
	const uint16_t section_count = vp_cursor_le16(&c);
	elf->section_names = vp_cursor_le16(&c);
	if (c.overrun)
		return false;
	if (sections_at)
		read_section_headers(elf, sections_at, section_count);
	if (!segments_at || !segment_count)
		return true;
	if (segment_count > MAX_PROGRAM_HEADERS)
		segment_count = MAX_PROGRAM_HEADERS;
	elf->segments = read_part(elf, segments_at, segment_count * program_header_size(elf));
	return elf->segments.left;
}

static struct vp_elf *elf_new(int fd, struct vp_cursor image)
{
	struct vp_elf *elf = vp_alloc(sizeof(*elf));
	elf->fd = fd;
	elf->image = image;
	if (read_headers(elf))
		return elf;
	vp_elf_free(elf);
	return NULL;
}

struct vp_elf *vp_elf_open(int fd)
{
	return elf_new(fd, vp_cursor_over(NULL, 0));
}

struct vp_elf *vp_elf_over(struct vp_cursor image)
{
	return elf_new(-1, image);
}

void vp_elf_free(struct vp_elf *elf)
{
	for (struct elf_part *part = elf ? elf->parts : NULL, *next; part; part = next) {
		next = part->next;
		free(part);
	}
	free(elf);
}

uint16_t vp_elf_machine(const struct vp_elf *elf)
{
	return elf ? elf->machine : EM_NONE;
}

uint64_t vp_elf_entry(const struct vp_elf *elf)
{
	return elf ? elf->entry : 0;
}

size_t vp_elf_word_size(const struct vp_elf *elf)
{
	return elf ? elf->word_size : 8;
}

uint64_t vp_elf_function_mask(const struct vp_elf *elf)
{
	return vp_elf_machine(elf) == EM_ARM ? ~1ULL : ~0ULL;
}

bool vp_elf_has_sections(const struct vp_elf *elf)
{
	return elf && elf->sections.left > section_header_size(elf);
}

/* Returns an entry of a table, or NULL. */
static const uint8_t *entry_of(struct vp_cursor table, uint64_t index, size_t size)
{
	vp_cursor_array(&table, index, size);
	return vp_cursor_bytes(&table, size);
}

bool vp_elf_section(const struct vp_elf *elf, size_t index, Elf64_Shdr *header)
{
	const uint8_t *at = elf ? entry_of(elf->sections, index, section_header_size(elf)) : NULL;
	if (at && elf->word_size == 8) {
		memcpy(header, at, sizeof(*header));
	} else if (at) {
		Elf32_Shdr s;
		memcpy(&s, at, sizeof(s));
		*header = (Elf64_Shdr){ s.sh_name,	s.sh_type,   s.sh_flags, s.sh_addr,
					s.sh_offset,	s.sh_size,   s.sh_link,	 s.sh_info,
					s.sh_addralign, s.sh_entsize };
	}
	return at;
}

size_t vp_elf_section_of_type(const struct vp_elf *elf, uint32_t type, Elf64_Shdr *header)
{
	for (size_t i = 1; vp_elf_section(elf, i, header); i++)
		if (header->sh_type == type)
			return i;
	*header = (Elf64_Shdr){ 0 };
	return 0;
}

size_t vp_elf_section_named(struct vp_elf *elf, const char *name, Elf64_Shdr *header)
{
	const struct vp_cursor names = vp_elf_section_bytes(elf, elf ? elf->section_names : 0);
	const size_t wanted = strlen(name);
	for (size_t i = 1, len; vp_elf_section(elf, i, header); i++) {
		const char *found = vp_elf_string(names, header->sh_name, wanted + 1, &len);
		if (len == wanted && !memcmp(found, name, len))
			return i;
	}
	*header = (Elf64_Shdr){ 0 };
	return 0;
}

struct vp_cursor vp_elf_section_bytes(struct vp_elf *elf, size_t index)
{
	Elf64_Shdr header;
	return index && vp_elf_section(elf, index, &header) && header.sh_type != SHT_NOBITS
		       ? read_part(elf, header.sh_offset, header.sh_size)
		       : vp_cursor_over(NULL, 0);
}

struct vp_cursor vp_elf_bytes_named(struct vp_elf *elf, const char *name)
{
	Elf64_Shdr header;
	return vp_elf_section_bytes(elf, vp_elf_section_named(elf, name, &header));
}

bool vp_elf_segment(const struct vp_elf *elf, size_t index, Elf64_Phdr *header)
{
	const uint8_t *at = elf ? entry_of(elf->segments, index, program_header_size(elf)) : NULL;
	if (at && elf->word_size == 8) {
		memcpy(header, at, sizeof(*header));
	} else if (at) {
		Elf32_Phdr p;
		memcpy(&p, at, sizeof(p));
		*header = (Elf64_Phdr){ p.p_type,  p.p_flags,  p.p_offset, p.p_vaddr,
					p.p_paddr, p.p_filesz, p.p_memsz,  p.p_align };
	}
	return at;
}

bool vp_elf_segment_of_type(const struct vp_elf *elf, uint32_t type, Elf64_Phdr *header)
{
	for (size_t i = 0; vp_elf_segment(elf, i, header); i++)
		if (header->p_type == type)
			return true;
	return false;
}

struct vp_cursor vp_elf_bytes_at(struct vp_elf *elf, uint64_t address, uint64_t size)
{
	Elf64_Phdr load;
	for (size_t i = 0; vp_elf_segment(elf, i, &load); i++) {
		const uint64_t into = address - load.p_vaddr, left = load.p_filesz - into;
		if (load.p_type == PT_LOAD && into < load.p_filesz)
			return read_part(elf, load.p_offset + into, size < left ? size : left);
	}
	return vp_cursor_over(NULL, 0);
}

uint64_t vp_elf_dynamic_value(struct vp_elf *elf, int64_t tag)
{
	Elf64_Phdr dynamic;
	if (!vp_elf_segment_of_type(elf, PT_DYNAMIC, &dynamic) ||
	    dynamic.p_filesz > MAX_DYNAMIC_BYTES)
		return 0;
	size_t word = vp_elf_word_size(elf);
	for (struct vp_cursor c = vp_elf_bytes_at(elf, dynamic.p_vaddr, dynamic.p_filesz);
	     c.left;) {
		uint64_t found = vp_cursor_uint(&c, word), value = vp_cursor_uint(&c, word);
		if (found == (uint64_t)tag)
			return value;
		if (found == DT_NULL)
			break;
	}
	return 0;
}

struct vp_elf_symbols vp_elf_symbols_of_type(struct vp_elf *elf, uint32_t type)
{
	Elf64_Shdr header;
	const size_t index = vp_elf_section_of_type(elf, type, &header);
	return (struct vp_elf_symbols){ vp_elf_section_bytes(elf, index),
					vp_elf_section_bytes(elf, header.sh_link),
					vp_elf_word_size(elf) };
}

size_t vp_elf_symbol_size(size_t word_size)
{
	return word_size == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

bool vp_elf_symbol(const struct vp_elf_symbols *symbols, uint64_t index, Elf64_Sym *symbol)
{
	const uint8_t *at =
		entry_of(symbols->entries, index, vp_elf_symbol_size(symbols->word_size));
	if (at && symbols->word_size == 8) {
		memcpy(symbol, at, sizeof(*symbol));
	} else if (at) {
		Elf32_Sym s;
		memcpy(&s, at, sizeof(s));
		*symbol = (Elf64_Sym){ s.st_name,  s.st_info,  s.st_other,
				       s.st_shndx, s.st_value, s.st_size };
	}
	return at;
}
