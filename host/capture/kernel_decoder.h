/* Puts the KALLSYMS and KERNEL messages of a snapshot together. Only guest_decoder.c uses it. */
#pragma once

#include "host/model/guest.h"

/* Zero-initialise it. */
struct vp_kernel_decoder {
	struct vp_buffer text;
	bool is_too_long;
};

/* Forgets half a snapshot. */
void vp_kernel_decoder_clear(struct vp_kernel_decoder *d);
/* Takes a KALLSYMS message. */
void vp_kernel_decoder_add_text(struct vp_kernel_decoder *d, struct vp_cursor payload);
/* Takes a KERNEL message, and gives the snapshot to the boot. Returns false if it is malformed. */
bool vp_kernel_decoder_apply(struct vp_kernel_decoder *d, struct vp_cursor payload,
			     const struct vp_clock *clock, struct vp_guest *guest,
			     struct vp_boot *boot, struct vp_symbol_pool *pool, bool keep_text);
