/* Reads a guest's files through qemu-ga. */
#pragma once

#include "host/source/qga.h"

/* The commands that it takes to read a file, ending with NULL. */
extern const char *const vp_qga_reading[];

/* Replaces the contents of `out` with the file's. Fails as vp_qga_execute() does, and with VP_DROP
 * past `limit` bytes. */
int vp_qga_read_file(struct vp_qga *qga, const char *path, size_t limit, struct vp_buffer *out,
		     struct vp_failure *failure);
/* Appends the bytes that `base64` encodes. NULL encodes none. */
void vp_qga_decode(const char *base64, struct vp_buffer *out);
