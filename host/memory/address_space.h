/* Reads a guest kernel's virtual memory. */
#pragma once

#include "host/memory/arch.h"

struct vp_address_space {
	struct vp_ram *ram;
	const struct vp_memory_arch *arch;
	struct vp_paging paging;
};

/* Translates an address. Returns false if the page tables cannot be read. */
bool vp_space_translate(const struct vp_address_space *space, uint64_t address,
			struct vp_page *page);
/* Returns false unless all of the range is mapped and can be read. */
bool vp_space_read(const struct vp_address_space *space, uint64_t address, void *out, size_t len);
/* Like vp_space_read(), and replaces the contents of a buffer. The caller bounds `len`. */
bool vp_space_load(const struct vp_address_space *space, uint64_t address, size_t len,
		   struct vp_buffer *out);
/* Returns whether such a kernel can have code at all of those addresses. */
bool vp_space_may_have_code(const struct vp_address_space *space, struct vp_span code);
/* Returns the 64-bit word at an address, or 0 if it cannot be read. */
uint64_t vp_space_word(const struct vp_address_space *space, uint64_t address);
