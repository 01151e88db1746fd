/* Bounded access to the headers, sections and symbols of an untrusted little-endian ELF file. The
 * headers of a 32-bit file are widened to their 64-bit form. Every cursor that these functions
 * return is valid until vp_elf_free(), and every function accepts a NULL file, which has nothing.
 *
 * libelf is not used, because the agent is linked statically, and the static libraries of elfutils
 * 0.192 (Debian 13) refer to private functions that they do not contain. */
#pragma once

#include "common/cleanup.h"
#include "common/cursor.h"

#include <elf.h>

/* The most that is read for one part of a file. */
#define VP_ELF_MAX_PART (1024U << 20)

struct vp_elf;

/* The entries of a symbol table, and the strings that they refer to. */
struct vp_elf_symbols {
	struct vp_cursor entries, names;
	size_t word_size;
};

/* Returns a file that reads its parts on demand from `fd`, which it borrows, or NULL if that is no
 * ELF file. It uses only pread(), since a mapping raises SIGBUS once the file is truncated. */
struct vp_elf *vp_elf_open(int fd);
/* Like vp_elf_open(), for a file that is in memory. It borrows the bytes and copies none. */
struct vp_elf *vp_elf_over(struct vp_cursor image);
/* Frees a file and all the parts that were read from it. */
void vp_elf_free(struct vp_elf *elf);
VP_DEFINE_FREEP(vp_elf)

/* Returns the EM_ number of the file's architecture. */
uint16_t vp_elf_machine(const struct vp_elf *elf);
/* Returns the address at which the file starts to run, or 0. */
uint64_t vp_elf_entry(const struct vp_elf *elf);
/* Returns the size of a pointer in the file's code. */
size_t vp_elf_word_size(const struct vp_elf *elf);
/* Returns the bits of a function symbol's value that are its address. 32-bit Arm sets the lowest
 * bit for Thumb code. */
uint64_t vp_elf_function_mask(const struct vp_elf *elf);

/* Returns false if the section headers were stripped or lie outside the file. */
bool vp_elf_has_sections(const struct vp_elf *elf);
/* Fills in the header of a section. Returns false if there is no section with that index. */
bool vp_elf_section(const struct vp_elf *elf, size_t index, Elf64_Shdr *header);
/* Returns the index of the first section of a type and fills in its header, or returns 0. */
size_t vp_elf_section_of_type(const struct vp_elf *elf, uint32_t type, Elf64_Shdr *header);
/* Returns the index of the first section of a name and fills in its header, or returns 0. */
size_t vp_elf_section_named(struct vp_elf *elf, const char *name, Elf64_Shdr *header);
/* Returns the bytes of a section. There are none if it is missing, too large or not in the file. */
struct vp_cursor vp_elf_section_bytes(struct vp_elf *elf, size_t index);
/* Like vp_elf_section_bytes(), for the first section of a name. */
struct vp_cursor vp_elf_bytes_named(struct vp_elf *elf, const char *name);

/* Fills in a program header. Returns false if there is none with that index. */
bool vp_elf_segment(const struct vp_elf *elf, size_t index, Elf64_Phdr *header);
/* Fills in the first program header of a type. Returns false if there is none. */
bool vp_elf_segment_of_type(const struct vp_elf *elf, uint32_t type, Elf64_Phdr *header);
/* Returns the bytes that are loaded at an address, up to `size` or the end of their segment. */
struct vp_cursor vp_elf_bytes_at(struct vp_elf *elf, uint64_t address, uint64_t size);
/* Returns the value of an entry of the dynamic section, or 0. */
uint64_t vp_elf_dynamic_value(struct vp_elf *elf, int64_t tag);

/* Returns the symbols of the first section of type SHT_SYMTAB or SHT_DYNSYM. They may be empty. */
struct vp_elf_symbols vp_elf_symbols_of_type(struct vp_elf *elf, uint32_t type);
/* Returns the size of one entry of a symbol table. */
size_t vp_elf_symbol_size(size_t word_size);
/* Fills in a symbol. Returns false if there is none with that index. */
bool vp_elf_symbol(const struct vp_elf_symbols *symbols, uint64_t index, Elf64_Sym *symbol);

/* Returns the string at an offset of a string table, and in *len its length up to `limit`. A string
 * that starts outside the table is empty. The result need not end in a NUL. */
static inline const char *vp_elf_string(struct vp_cursor table, uint64_t offset, size_t limit,
					size_t *len)
{
	const char *text = offset < table.left ? (const char *)table.at + offset : "";
	size_t left = offset < table.left ? table.left - (size_t)offset : 0;
	*len = strnlen(text, left < limit ? left : limit);
	return text;
}
