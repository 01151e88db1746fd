#include "common/eh_frame.h"

/* The fields that are needed lie well within this many bytes of a CIE's start. */
#define CIE_HEAD 128
#define HEADER_SIZE 20

/* The DW_EH_PE encodings of a pointer: a format, and what the value is relative to. */
enum {
	PE_WORD = 0x00,
	PE_LEB128 = 0x01,
	PE_DATA2 = 0x02,
	PE_DATA4 = 0x03,
	PE_DATA8 = 0x04,
	PE_WIDTH = 0x07,
	PE_SIGNED = 0x08,
	PE_FORMAT = 0x0f,
	PE_PCREL = 0x10,
	PE_OMIT = 0xff,
};

static uint64_t read_value(struct vp_cursor *c, uint8_t encoding, size_t word_size)
{
	size_t before = c->left, bits;
	uint64_t value;
	switch (encoding & PE_WIDTH) {
	case PE_LEB128:
		value = vp_cursor_varint(c);
		bits = 7 * (before - c->left);
		break;
	case PE_WORD:
		value = vp_cursor_uint(c, word_size);
		bits = 8 * word_size;
		break;
	case PE_DATA2:
		value = vp_cursor_le16(c);
		bits = 16;
		break;
	case PE_DATA4:
		value = vp_cursor_le32(c);
		bits = 32;
		break;
	case PE_DATA8:
		return vp_cursor_le64(c);
	default:
		vp_cursor_bytes(c, UINT64_MAX);
		return 0;
	}
	bool negative = encoding & PE_SIGNED && bits && bits < 64 && value >> (bits - 1);
	return negative ? value | UINT64_MAX << bits : value;
}

/* Reads a pointer that is itself loaded at `here`. An unknown encoding overruns the cursor. */
static uint64_t read_pointer(struct vp_cursor *c, uint8_t encoding, size_t word_size, uint64_t here)
{
	uint64_t value = read_value(c, encoding, word_size);
	if ((encoding & ~PE_FORMAT) == PE_PCREL)
		value += here;
	else if (encoding & ~PE_FORMAT)
		vp_cursor_bytes(c, UINT64_MAX);
	return word_size == 4 ? (uint32_t)value : value;
}

/* Returns what follows the length of the entry at an offset. It is empty at the section's end. */
static struct vp_cursor entry_at(const struct vp_eh_frame *walk, size_t offset)
{
	struct vp_cursor c = walk->bytes;
	vp_cursor_bytes(&c, offset);
	uint64_t len = vp_cursor_le32(&c);
	if (len == UINT32_MAX)
		len = vp_cursor_le64(&c);
	const uint8_t *body = vp_cursor_bytes(&c, len);
	return vp_cursor_over(body, body ? (size_t)len : 0);
}

/* Returns how the FDEs of a CIE encode their addresses, or PE_OMIT. */
static uint8_t read_cie(struct vp_cursor c, size_t word_size)
{
	c.left = c.left < CIE_HEAD ? c.left : CIE_HEAD;
	uint32_t id = vp_cursor_le32(&c);
	uint8_t version = vp_cursor_u8(&c);
	const char *augmentation = vp_cursor_string(&c);
	if (c.overrun || id || (version != 1 && version != 3 && (version != 4 || *augmentation)))
		return PE_OMIT;
	if (*augmentation != 'z')
		return *augmentation ? PE_OMIT : PE_WORD;
	vp_cursor_varint(&c); /* code alignment */
	vp_cursor_varint(&c); /* data alignment */
	if (version == 1)     /* return address register */
		vp_cursor_u8(&c);
	else
		vp_cursor_varint(&c);
	vp_cursor_varint(&c); /* length of the augmentation's data */
	for (const char *letter = augmentation + 1; *letter; letter++) {
		if (strchr("SBG", *letter))
			continue; /* these have no data */
		uint8_t encoding = vp_cursor_u8(&c);
		if (c.overrun || !strchr("RPL", *letter))
			return PE_OMIT;
		if (*letter == 'R')
			return encoding;
		if (*letter == 'P')
			read_value(&c, encoding, word_size);
	}
	return PE_WORD;
}

bool vp_eh_frame_next(struct vp_eh_frame *walk, struct vp_fde *out)
{
	while (walk->fdes_left) {
		struct vp_cursor c = entry_at(walk, walk->next);
		if (!c.left)
			break;
		size_t offset = (size_t)(c.at - walk->bytes.at);
		out->offset = walk->next;
		walk->next = offset + c.left;
		uint32_t back = vp_cursor_le32(&c);
		if (!back || back > offset)
			continue;
		walk->fdes_left--;
		if (!walk->has_cie || walk->cie != offset - back) {
			walk->has_cie = true;
			walk->cie = offset - back;
			walk->encoding = read_cie(entry_at(walk, walk->cie), walk->word_size);
		}
		uint64_t here = walk->address + offset + sizeof(back);
		out->start = read_pointer(&c, walk->encoding, walk->word_size, here);
		out->size = read_value(&c, walk->encoding, walk->word_size);
		if (!c.overrun && out->size)
			return true;
	}
	return false;
}

/* The program header leads to .eh_frame_hdr, which points to .eh_frame and counts its FDEs. */
static void locate_without_sections(Elf *elf, struct vp_eh_frame *walk)
{
	GElf_Phdr segment;
	if (!vp_elf_segment_of_type(elf, PT_GNU_EH_FRAME, &segment))
		return;
	struct vp_cursor c = vp_elf_bytes_at(elf, segment.p_vaddr, HEADER_SIZE);
	uint8_t version = vp_cursor_u8(&c), pointer = vp_cursor_u8(&c), count = vp_cursor_u8(&c);
	vp_cursor_u8(&c); /* the encoding of the search table */
	walk->address = read_pointer(&c, pointer, walk->word_size, segment.p_vaddr + 4);
	if (count != PE_OMIT)
		walk->fdes_left = read_value(&c, count, walk->word_size);
	if (version == 1 && !c.overrun)
		walk->bytes = vp_elf_bytes_at(elf, walk->address, VP_ELF_MAX_PART);
}

struct vp_eh_frame vp_eh_frame_of(Elf *elf)
{
	struct vp_eh_frame walk = { .word_size = vp_elf_word_size(elf), .fdes_left = UINT64_MAX };
	GElf_Shdr header;
	Elf_Scn *section = vp_elf_section_named(elf, ".eh_frame", &header);
	if (section) {
		walk.bytes = vp_elf_section_bytes(section);
		walk.address = header.sh_addr;
	} else {
		locate_without_sections(elf, &walk);
	}
	return walk;
}
