#include "common/buildid.h"

#include "common/io.h"

#include <elf.h>
#include <stdio.h>

#define MAX_SEGMENTS 64
#define MAX_NOTE_BYTES 4096

struct vp_buildid vp_buildid_of(const uint8_t *bytes, size_t len)
{
	struct vp_buildid id = { 0 };
	if (bytes && len <= VP_BUILDID_MAX) {
		id.len = (uint8_t)len;
		memcpy(id.bytes, bytes, len);
	}
	return id;
}

struct vp_buildid vp_buildid_from_notes(const void *notes, size_t len)
{
	struct vp_cursor c = vp_cursor_over(notes, len);
	while (c.left) {
		uint64_t name_len = vp_cursor_le32(&c);
		uint64_t id_len = vp_cursor_le32(&c);
		uint32_t type = vp_cursor_le32(&c);
		const uint8_t *name = vp_cursor_bytes(&c, (name_len + 3) & ~3ULL);
		const uint8_t *id = vp_cursor_bytes(&c, id_len);
		if (name && type == NT_GNU_BUILD_ID && name_len == 4 && !memcmp(name, "GNU", 4))
			return vp_buildid_of(id, id_len);
		vp_cursor_bytes(&c, -id_len & 3);
	}
	return (struct vp_buildid){ 0 };
}

/* libelf allocates by the file's section count, which a sparse file can make enormous. */
struct vp_buildid vp_buildid_from_elf(int fd)
{
	struct vp_buildid id = { 0 };
	union {
		Elf32_Ehdr narrow;
		Elf64_Ehdr wide;
	} header;
	if (vp_pread_all(fd, &header, sizeof(header), 0) < 0 ||
	    memcmp(header.wide.e_ident, ELFMAG, SELFMAG) != 0)
		return id;
	bool wide = header.wide.e_ident[EI_CLASS] == ELFCLASS64;
	uint64_t table = wide ? header.wide.e_phoff : header.narrow.e_phoff;
	size_t count = wide ? header.wide.e_phnum : header.narrow.e_phnum;
	size_t entry_size = wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);

	for (size_t i = 0; i < count && i < MAX_SEGMENTS && !id.len; i++) {
		union {
			Elf32_Phdr narrow;
			Elf64_Phdr wide;
		} segment = { 0 };
		if (vp_pread_all(fd, &segment, entry_size, table + i * entry_size) < 0)
			break;
		uint8_t notes[MAX_NOTE_BYTES];
		uint64_t offset = wide ? segment.wide.p_offset : segment.narrow.p_offset;
		uint64_t len = wide ? segment.wide.p_filesz : segment.narrow.p_filesz;
		if (len > sizeof(notes))
			len = sizeof(notes);
		if (segment.wide.p_type == PT_NOTE && vp_pread_all(fd, notes, len, offset) == 0)
			id = vp_buildid_from_notes(notes, len);
	}
	return id;
}

bool vp_buildid_equal(const struct vp_buildid *a, const struct vp_buildid *b)
{
	return a->len && b->len && !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

struct vp_buildid_hex vp_buildid_hex(const struct vp_buildid *id)
{
	struct vp_buildid_hex hex = { "" };
	for (size_t i = 0; i < id->len && i < VP_BUILDID_MAX; i++)
		snprintf(hex.text + 2 * i, 3, "%02x", id->bytes[i]);
	return hex;
}

void vp_buildid_encode(const struct vp_buildid *id, struct vp_buffer *out)
{
	vp_buffer_u8(out, id->len);
	vp_buffer_put(out, id->bytes, id->len);
}

struct vp_buildid vp_buildid_decode(struct vp_cursor *c)
{
	uint8_t len = vp_cursor_u8(c);
	return vp_buildid_of(vp_cursor_bytes(c, len), len);
}
