/* Reads .debug_frame, which `-g` gives a program that is built without unwind tables. libdw would
 * first unpack all of the file's debug information, and then search the section entry by entry. */
#pragma once

#include "common/buffer.h"
#include "common/elf_file.h"

/* Fills `out`, which must be empty, with the section in the form of .eh_frame. It stays empty if
 * the file has no such section, or one that is too large. */
void vp_debug_frame_as_eh_frame(Elf *elf, struct vp_buffer *out);
