/* The machine code of a kernel or module, as far as the guest has sent it. */
#pragma once

#include "host/model/spool.h"

struct vp_kernel_text;

/* The caller owns the result; vp_kernel_text_free() accepts NULL. */
struct vp_kernel_text *vp_kernel_text_new(struct vp_scratch *scratch);
void vp_kernel_text_free(struct vp_kernel_text *text);

/* Adds the bytes at an address, whose end must not wrap. Pieces may come in any order, and overlap.
 * Past VP_MAX_TEXT_RUNS, one that touches no other is left out. */
void vp_kernel_text_add(struct vp_kernel_text *text, uint64_t address, struct vp_cursor bytes);

/* Returns whether all of these addresses are held. `text` may be NULL. */
bool vp_kernel_text_covers(const struct vp_kernel_text *text, struct vp_span addresses);
/* Returns the addresses that are held, as vp_span items in order, with a gap after each. */
const GArray *vp_kernel_text_runs(const struct vp_kernel_text *text);
/* Appends the bytes of all those runs, one after the other. */
void vp_kernel_text_read(const struct vp_kernel_text *text, struct vp_buffer *out);
