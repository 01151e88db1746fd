/* Decodes the compressed tables from which a kernel makes /proc/kallsyms. */
#pragma once

#include "host/base/base.h"

struct vp_kallsyms_table;

/* Searches `len` bytes that lie at `address`, in a kernel whose image begins at `image_start`.
 * Returns a table that the caller frees, or NULL. vp_kallsyms_table_free() accepts NULL. */
struct vp_kallsyms_table *vp_kallsyms_table_find(const uint8_t *bytes, size_t len, uint64_t address,
						 uint64_t image_start);
void vp_kallsyms_table_free(struct vp_kallsyms_table *table);
VP_DEFINE_FREEP(vp_kallsyms_table)

/* Returns the address of the first symbol with that name, or 0. */
uint64_t vp_kallsyms_table_lookup(const struct vp_kallsyms_table *table, const char *name);
/* Returns the addresses from its first function to its last. */
struct vp_span vp_kallsyms_table_code(const struct vp_kallsyms_table *table);
/* Appends the symbols from number `*next` on as lines, until `out` holds `limit` bytes or more.
 * Returns false if none was left. */
bool vp_kallsyms_table_print(const struct vp_kallsyms_table *table, size_t *next, size_t limit,
			     struct vp_buffer *out);
/* Appends one line in the form of /proc/kallsyms. `owner` is NULL for the kernel proper. Bytes that
 * would break the line up become '?'. */
void vp_kallsyms_put_line(struct vp_buffer *out, uint64_t address, char type, const char *name,
			  const char *owner);
