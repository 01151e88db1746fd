/* The mappings of a VMM that may hold a guest's RAM, and the files behind them. */
#pragma once

#include "host/memory/ram.h"

struct vp_ram_mappings;

/* Parses the text of /proc/PID/maps, which it overwrites, and opens the files. `may_merge` says
 * whether this VMM's anonymous blocks may be merged. The caller frees the result, and
 * vp_ram_mappings_free() accepts NULL. */
struct vp_ram_mappings *vp_ram_mappings_new(uint32_t pid, char *maps, bool may_merge);
void vp_ram_mappings_free(struct vp_ram_mappings *m);

/* Fails if a file could not be opened. */
int vp_ram_mappings_check(const struct vp_ram_mappings *m, struct vp_error *err);
/* Returns the vp_ram_block items, which belong to `m`. */
const GArray *vp_ram_mappings_blocks(const struct vp_ram_mappings *m);
/* Reads what the VMM would find in pages that it has not mapped. Returns -EFAULT if no file is
 * behind them, and -EAGAIN if the file cannot be read. */
int vp_ram_mappings_read_file(const struct vp_ram_mappings *m, uint64_t address, void *out,
			      size_t len);
