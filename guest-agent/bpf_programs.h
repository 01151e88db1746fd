/* What bpf(2) knows of the loaded programs and kallsyms does not. */
#pragma once

#include "common/buffer.h"

void vp_bpf_put_ids(struct vp_buffer *out);
/* Appends a vp_kernel_part for each function, until `out` holds `limit` bytes. */
void vp_bpf_put_functions(struct vp_buffer *out, size_t limit);
