/* Bounded access to the parts of an untrusted ELF file, through libelf. What these functions
 * return is valid until elf_end(). */
#pragma once

#include "common/cursor.h"

#include <gelf.h>

/* The most that is read for one part of a file. */
#define VP_ELF_MAX_PART (1024U << 20)

/* Ends an Elf, for VP_AUTO. */
static inline void vp_elf_endp(Elf **elf)
{
	elf_end(*elf);
}

/* Opens a file for libelf. The result may be NULL, which every function here accepts. */
Elf *vp_elf_open(int fd);
/* Returns the size of a pointer in the file's code. */
size_t vp_elf_word_size(Elf *elf);
/* Returns the bits of a function symbol's value that are its address. 32-bit Arm sets the lowest
 * for Thumb code. */
uint64_t vp_elf_function_mask(Elf *elf);
/* Returns the first section of a type and fills in its header, or returns NULL. */
Elf_Scn *vp_elf_section_of_type(Elf *elf, uint32_t type, GElf_Shdr *header);
/* Returns the first section of a name and fills in its header, or returns NULL. */
Elf_Scn *vp_elf_section_named(Elf *elf, const char *name, GElf_Shdr *header);
/* Returns the bytes of a section. There are none if it is NULL, too large or not in the file. */
struct vp_cursor vp_elf_section_bytes(Elf_Scn *section);
/* Fills in the first program header of a type. Returns false if there is none. */
bool vp_elf_segment_of_type(Elf *elf, uint32_t type, GElf_Phdr *header);
/* Reads items of a type that are loaded at an address, up to `size` bytes or the end of their
 * segment. Returns NULL if the file has none there. Each call allocates what it reads. */
Elf_Data *vp_elf_data_at(Elf *elf, uint64_t address, uint64_t size, Elf_Type type);
/* Like vp_elf_data_at(), for plain bytes. */
struct vp_cursor vp_elf_bytes_at(Elf *elf, uint64_t address, uint64_t size);
/* Returns the value of an entry of the dynamic section, or 0. */
uint64_t vp_elf_dynamic_value(Elf *elf, int64_t tag);

/* Returns the string at an offset of a string table, and in *len its length up to `limit`. One
 * that starts outside the table is empty. It need not end in a NUL. */
static inline const char *vp_elf_string(struct vp_cursor table, uint64_t offset, size_t limit,
					size_t *len)
{
	const char *text = offset < table.left ? (const char *)table.at + offset : "";
	size_t left = offset < table.left ? table.left - (size_t)offset : 0;
	*len = strnlen(text, left < limit ? left : limit);
	return text;
}
