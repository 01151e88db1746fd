/* Follows the call frame information that a JIT writes to its jitdump, while that file grows. Of
 * the functions that have been at an address, only the newest counts. */
#pragma once

#include "guest-agent/unwind/table.h"

struct vp_unwind_jit;

/* Returns a reader that takes over the descriptor. The file may still be empty. The caller frees
 * the reader. */
struct vp_unwind_jit *vp_unwind_jit_new(int fd);
/* Closes the file and frees the reader. It accepts NULL. */
void vp_unwind_jit_free(struct vp_unwind_jit *jit);
/* Reads some of the records that are new. Returns false if more are left. */
bool vp_unwind_jit_catch_up(struct vp_unwind_jit *jit);
/* Returns the row for the instruction at an address, which is valid until the next call, or NULL
 * if the JIT has not described its function. */
const struct vp_unwind_row *vp_unwind_jit_row(struct vp_unwind_jit *jit,
					      const struct vp_unwind_arch *arch, uint64_t address);
/* Frees what can be read again from the file. It accepts NULL. */
void vp_unwind_jit_shrink(struct vp_unwind_jit *jit);
