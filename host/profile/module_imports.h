/* Finds the functions that a module can branch to. objdump names a target after the nearest symbol
 * in the module's file, so that file needs these, and need not hold the whole kernel's. */
#pragma once

#include "host/model/kernel.h"

/* Returns its own functions and those that it calls. `bytes` are those of vp_kernel_text_read() for
 * the module. The caller frees the result. */
struct vp_symtab *vp_module_imports(const struct vp_kernel *kernel, const struct vp_region *module,
				    struct vp_cursor bytes);
