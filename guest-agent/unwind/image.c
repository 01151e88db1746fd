#include "guest-agent/unwind/image.h"

#include <dwarf.h>
#include <stdlib.h>

#define SECTION_AT 128 /* past the headers of either class */

/* Both fields are distances from the start of .eh_frame_hdr. */
struct index_entry {
	int32_t start, fde;
};

static int by_start(const void *left, const void *right)
{
	const struct index_entry *a = left, *b = right;
	return (a->start > b->start) - (a->start < b->start);
}

/* Appends the .eh_frame_hdr that would be loaded this far after the start of the section. */
static void put_index(struct vp_eh_frame walk, uint64_t distance, struct vp_buffer *out)
{
	VP_AUTO_BUFFER entries = { 0 };
	for (struct vp_fde fde; vp_eh_frame_next(&walk, &fde);) {
		const struct index_entry entry = { (int32_t)(fde.start - walk.address - distance),
						   (int32_t)(fde.offset - distance) };
		vp_buffer_put(&entries, &entry, sizeof(entry));
	}
	size_t count = entries.len / sizeof(struct index_entry);
	if (count)
		qsort(entries.data, count, sizeof(struct index_entry), by_start);
	const uint8_t encodings[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
				      DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	vp_buffer_put(out, encodings, sizeof(encodings));
	vp_buffer_le32(out, -distance - sizeof(encodings));
	vp_buffer_le32(out, count);
	vp_buffer_put(out, entries.data, entries.len);
}

/* The two classes differ in the size of a word, and in the place of a segment's flags. */
static void put_headers(uint16_t machine, size_t word, const GElf_Phdr *index,
			struct vp_buffer *out)
{
	const bool wide = word == 8;
	const uint8_t ident[EI_NIDENT] = {
		ELFMAG0,     ELFMAG1,	ELFMAG2, ELFMAG3, wide ? ELFCLASS64 : ELFCLASS32,
		ELFDATA2LSB, EV_CURRENT
	};
	const size_t header_size = wide ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr);
	vp_buffer_put(out, ident, sizeof(ident));
	vp_buffer_le16(out, ET_DYN);
	vp_buffer_le16(out, machine);
	vp_buffer_le32(out, EV_CURRENT);
	vp_buffer_zeros(out, word); /* entry */
	vp_buffer_uint(out, header_size, word);
	vp_buffer_zeros(out, word + 4); /* section headers, flags */
	vp_buffer_le16(out, header_size);
	vp_buffer_le16(out, wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr));
	vp_buffer_le16(out, 1);
	vp_buffer_zeros(out, header_size - out->len);
	vp_buffer_uint(out, index->p_type, word);
	vp_buffer_uint(out, index->p_offset, word);
	vp_buffer_uint(out, index->p_vaddr, word);
	vp_buffer_zeros(out, word);
	vp_buffer_uint(out, index->p_filesz, word);
	vp_buffer_zeros(out, SECTION_AT - out->len);
}

void vp_unwind_image_build(struct vp_eh_frame walk, uint16_t machine, struct vp_buffer *out)
{
	/* An entry without a length ends the section. */
	const size_t distance =
		(walk.bytes.left + 2 * sizeof(uint32_t) - 1) & ~(sizeof(uint32_t) - 1);
	VP_AUTO_BUFFER index = { 0 };
	put_index(walk, distance, &index);
	put_headers(machine, walk.word_size,
		    &(GElf_Phdr){ .p_type = PT_GNU_EH_FRAME,
				  .p_offset = SECTION_AT + distance,
				  .p_vaddr = walk.address + distance,
				  .p_filesz = index.len },
		    out);
	vp_buffer_put(out, walk.bytes.at, walk.bytes.left);
	vp_buffer_zeros(out, distance - walk.bytes.left);
	vp_buffer_put(out, index.data, index.len);
}
