#include "host/memory/address_space.h"

bool vp_space_translate(const struct vp_address_space *space, uint64_t address,
			struct vp_page *page)
{
	return space->arch->translate(space->ram, space->paging, address, page);
}

bool vp_space_read(const struct vp_address_space *space, uint64_t address, void *out, size_t len)
{
	for (uint8_t *to = out; len;) {
		struct vp_page page;
		if (!vp_space_translate(space, address, &page) || !page.is_present)
			return false;
		size_t part = MIN(len, page.size - address % page.size);
		if (!vp_ram_read(space->ram, page.physical, to, part))
			return false;
		to += part;
		address += part;
		len -= part;
	}
	return true;
}

bool vp_space_load(const struct vp_address_space *space, uint64_t address, size_t len,
		   struct vp_buffer *out)
{
	out->len = 0;
	if (!vp_space_read(space, address, vp_buffer_room(out, len), len))
		return false;
	out->len = len;
	return true;
}

bool vp_space_may_have_code(const struct vp_address_space *space, struct vp_span code)
{
	const struct vp_span area =
		space->arch->code_areas[space->paging.levels - space->arch->min_levels];
	return code.from >= area.from && code.from <= code.until && code.until <= area.until;
}

uint64_t vp_space_word(const struct vp_address_space *space, uint64_t address)
{
	uint64_t word;
	return vp_space_read(space, address, &word, sizeof(word)) ? word : 0;
}
