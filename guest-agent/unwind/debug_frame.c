#include "guest-agent/unwind/debug_frame.h"

#include <zlib.h>

/* The helper drops its tables when its heap has grown by twice this. */
#define MAX_SIZE (2U << 20)
#define CIE_ID UINT32_MAX

static void unpack(Elf *elf, struct vp_cursor c, struct vp_buffer *out)
{
	const size_t word = vp_elf_word_size(elf);
	const uint32_t method = (uint32_t)vp_cursor_uint(&c, word);
	const uint64_t size = vp_cursor_uint(&c, word);
	vp_cursor_bytes(&c, word); /* alignment */
	if (c.overrun || method != ELFCOMPRESS_ZLIB || !size || size > MAX_SIZE)
		return;
	uLongf len = (uLongf)size;
	if (uncompress(vp_buffer_room(out, len), &len, c.at, c.left) == Z_OK)
		out->len = len;
}

/* The two forms differ in how an entry is marked as common, and in how the others refer to it. */
void vp_debug_frame_as_eh_frame(Elf *elf, struct vp_buffer *out)
{
	GElf_Shdr header = { 0 };
	const size_t word = vp_elf_word_size(elf);
	struct vp_cursor c =
		vp_elf_section_bytes(vp_elf_section_named(elf, ".debug_frame", &header));
	if (c.left && header.sh_flags & SHF_COMPRESSED)
		unpack(elf, c, out);
	else if (c.left <= MAX_SIZE)
		vp_buffer_put(out, c.at, c.left);
	for (c = vp_buffer_cursor(out); c.left;) {
		const uint32_t len = vp_cursor_le32(&c);
		const size_t at = out->len - c.left;
		const uint8_t *body = vp_cursor_bytes(&c, len);
		struct vp_cursor entry = vp_cursor_over(body, body ? len : 0);
		const uint32_t cie = vp_cursor_le32(&entry);
		if (entry.overrun)
			break;
		vp_store(out->data + at, cie == CIE_ID ? 0 : at - cie, sizeof(cie));
		/* A function that the linker dropped stays at address 0, and would cover others. */
		if (cie != CIE_ID && entry.left >= 2 * word && !vp_cursor_uint(&entry, word))
			vp_store(out->data + at + sizeof(cie) + word, 0, word);
	}
}
