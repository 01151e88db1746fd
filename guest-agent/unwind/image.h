/* libdw takes call frame information only from an ELF file, and needs .eh_frame_hdr to search it.
 * Without that, which `gcc -static` leaves out, it parses every entry up to the one it wants. So
 * such information, and that of a JIT, is given an ELF file and a search table here. */
#pragma once

#include "common/buffer.h"
#include "common/eh_frame.h"

/* Makes `out`, which must be empty, an ELF file for `machine` that holds all of a walk's section.
 */
void vp_unwind_image_build(struct vp_eh_frame walk, uint16_t machine, struct vp_buffer *out);
