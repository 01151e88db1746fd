/* Inspects what a process has mapped, under the watchdog. */
#pragma once

#include "guest-agent/files/file_lookup.h"

/* Finds out whether the file of a map begins as an ELF file does. Returns false if it cannot. */
bool vp_mapped_file_is_elf(const struct vp_map_query *query, bool *is_elf);
/* Returns a descriptor of a copy of the vDSO that a map stands for, and its digest. Returns -1 if
 * the process is gone, or has something else there by now. */
int vp_mapped_vdso_copy(const struct vp_map_query *query, struct vp_digest *digest);
