#include "common/eh_frame.h"

/* All that precedes the instructions of a real CIE lies well within this many bytes. */
#define CIE_HEAD 128
/* The head of .eh_frame_hdr has at most this many bytes before its search table. */
#define INDEX_HEAD 20
#define INDEX_ENTRY_SIZE 8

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
	PE_DATAREL = 0x30,
	PE_OMIT = 0xff,
};

static uint64_t read_value(struct vp_cursor *c, uint8_t encoding, size_t word_size)
{
	const uint8_t width = encoding & PE_WIDTH;
	if (width == PE_LEB128)
		return encoding & PE_SIGNED ? vp_cursor_signed_varint(c) : vp_cursor_varint(c);
	if (width > PE_DATA8) {
		vp_cursor_bytes(c, UINT64_MAX);
		return 0;
	}
	const size_t size = width == PE_WORD ? word_size : 1U << (width - 1);
	return encoding & PE_SIGNED ? vp_cursor_int(c, size) : vp_cursor_uint(c, size);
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

uint64_t vp_eh_frame_address(const struct vp_eh_frame *walk, struct vp_cursor *c)
{
	return read_pointer(c, walk->cie.encoding, walk->word_size,
			    walk->address + (size_t)(c->at - walk->bytes.at));
}

/* Returns what follows the length of the entry at an offset. It is empty at the section's end. */
static struct vp_cursor entry_at(const struct vp_eh_frame *walk, uint64_t offset)
{
	struct vp_cursor c = walk->bytes;
	vp_cursor_bytes(&c, offset);
	uint64_t len = vp_cursor_le32(&c);
	if (len == UINT32_MAX)
		len = vp_cursor_le64(&c);
	return vp_cursor_take(&c, len);
}

static uint32_t cie_id(const struct vp_eh_frame *walk)
{
	return walk->is_debug_frame ? UINT32_MAX : 0;
}

/* Each letter stands for a field of `data`. Returns false if the encoding cannot be found. */
static bool read_augmentation(const char *letters, struct vp_cursor data, size_t word_size,
			      struct vp_cie *cie)
{
	bool has_encoding = false;
	for (; *letters; letters++) {
		cie->is_signal |= *letters == 'S';
		if (strchr("SBG", *letters))
			continue; /* these have no data */
		const uint8_t encoding = vp_cursor_u8(&data);
		if (data.overrun || !strchr("RPL", *letters))
			return has_encoding;
		if (*letters == 'P')
			read_value(&data, encoding, word_size);
		if (*letters == 'R') {
			cie->encoding = encoding;
			has_encoding = true;
		}
	}
	return true;
}

/* A CIE that is not understood gets the encoding PE_OMIT, with which no FDE can be read. */
static struct vp_cie read_cie(const struct vp_eh_frame *walk, struct vp_cursor entry)
{
	const struct vp_cie unusable = { .encoding = PE_OMIT };
	struct vp_cursor c =
		vp_cursor_over(entry.at, entry.left < CIE_HEAD ? entry.left : CIE_HEAD);
	const uint32_t id = vp_cursor_le32(&c);
	const uint8_t version = vp_cursor_u8(&c);
	const char *letters = vp_cursor_string(&c);
	struct vp_cie cie = { .encoding = PE_WORD, .has_augmentation = *letters == 'z' };
	if (version == 4)
		vp_cursor_le16(&c); /* the sizes of an address and of a segment selector */
	cie.code_alignment = vp_cursor_varint(&c);
	cie.data_alignment = vp_cursor_signed_varint(&c);
	cie.return_register = version == 1 ? vp_cursor_u8(&c) : vp_cursor_varint(&c);
	const bool is_known =
		cie.has_augmentation
			? read_augmentation(letters + 1, vp_cursor_take(&c, vp_cursor_varint(&c)),
					    walk->word_size, &cie)
			: !*letters;
	if (c.overrun || !is_known || id != cie_id(walk) ||
	    (version != 1 && version != 3 && version != 4))
		return unusable;
	vp_cursor_bytes(&entry, (size_t)(c.at - entry.at));
	cie.instructions = entry;
	return cie;
}

/* `c` is what follows the entry's length. */
static bool read_fde(struct vp_eh_frame *walk, struct vp_cursor c, struct vp_fde *out)
{
	const size_t here = (size_t)(c.at - walk->bytes.at);
	const uint32_t pointer = vp_cursor_le32(&c);
	if (c.overrun || pointer == cie_id(walk) || (!walk->is_debug_frame && pointer > here))
		return false;
	const size_t cie_offset = walk->is_debug_frame ? pointer : here - pointer;
	if (!walk->has_cie || walk->cie_offset != cie_offset) {
		walk->has_cie = true;
		walk->cie_offset = cie_offset;
		walk->cie = read_cie(walk, entry_at(walk, cie_offset));
	}
	out->start = vp_eh_frame_address(walk, &c);
	out->size = read_value(&c, walk->cie.encoding, walk->word_size);
	/* In .debug_frame, a function that the linker has dropped stays behind at address 0. */
	if (c.overrun || !out->size || (walk->is_debug_frame && !out->start))
		return false;
	if (walk->cie.has_augmentation)
		vp_cursor_bytes(&c, vp_cursor_varint(&c));
	out->instructions = c;
	return true;
}

bool vp_eh_frame_at(struct vp_eh_frame *walk, uint64_t offset, struct vp_fde *out)
{
	const struct vp_cursor entry = entry_at(walk, offset);
	out->offset = (size_t)offset;
	return entry.left && read_fde(walk, entry, out);
}

bool vp_eh_frame_next(struct vp_eh_frame *walk, struct vp_fde *out)
{
	while (walk->fdes_left) {
		struct vp_cursor entry = entry_at(walk, walk->next), id = entry;
		if (!entry.left)
			break;
		out->offset = walk->next;
		walk->next = (size_t)(entry.at - walk->bytes.at) + entry.left;
		walk->fdes_left -= vp_cursor_le32(&id) != cie_id(walk);
		if (read_fde(walk, entry, out))
			return true;
	}
	return false;
}

/* The head of .eh_frame_hdr, to which a program header leads. */
struct index_head {
	uint64_t address, eh_frame, entries; /* where the head and the other two are loaded */
	uint64_t count;			     /* of FDEs, or UINT64_MAX */
	uint8_t entry_encoding;
};

static bool read_index_head(struct vp_elf *elf, struct index_head *head)
{
	Elf64_Phdr segment;
	if (!vp_elf_segment_of_type(elf, PT_GNU_EH_FRAME, &segment))
		return false;
	const size_t word = vp_elf_word_size(elf);
	struct vp_cursor c = vp_elf_bytes_at(elf, segment.p_vaddr, INDEX_HEAD);
	const size_t size = c.left;
	const uint8_t version = vp_cursor_u8(&c), pointer_encoding = vp_cursor_u8(&c);
	const uint8_t count_encoding = vp_cursor_u8(&c);
	head->entry_encoding = vp_cursor_u8(&c);
	head->address = segment.p_vaddr;
	head->eh_frame = read_pointer(&c, pointer_encoding, word, head->address + 4);
	head->count = count_encoding == PE_OMIT ? UINT64_MAX : read_value(&c, count_encoding, word);
	head->entries = head->address + (size - c.left);
	return version == 1 && !c.overrun;
}

struct vp_eh_frame vp_eh_frame_of(struct vp_elf *elf)
{
	struct vp_eh_frame walk = { .word_size = vp_elf_word_size(elf), .fdes_left = UINT64_MAX };
	Elf64_Shdr header;
	struct index_head head;
	const size_t section = vp_elf_section_named(elf, ".eh_frame", &header);
	if (section) {
		walk.bytes = vp_elf_section_bytes(elf, section);
		walk.address = header.sh_addr;
	} else if (read_index_head(elf, &head)) {
		walk.bytes = vp_elf_bytes_at(elf, head.eh_frame, VP_ELF_MAX_PART);
		walk.address = head.eh_frame;
		walk.fdes_left = head.count;
	}
	return walk;
}

struct vp_eh_frame_index vp_eh_frame_index_of(struct vp_elf *elf)
{
	struct index_head head;
	/* Every linker writes this encoding, and libgcc searches no other. */
	if (!read_index_head(elf, &head) || head.count > VP_ELF_MAX_PART / INDEX_ENTRY_SIZE ||
	    head.entry_encoding != (PE_DATAREL | PE_SIGNED | PE_DATA4))
		return (struct vp_eh_frame_index){ 0 };
	return (struct vp_eh_frame_index){
		vp_elf_bytes_at(elf, head.entries, head.count * INDEX_ENTRY_SIZE), head.address
	};
}
