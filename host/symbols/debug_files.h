/* The host's debug files, found by build-id: under --debug-dir first, and then through debuginfod.
 * A file that is found and cannot be used is named in a warning. */
#pragma once

#include "common/symtab.h"
#include "host/base/base.h"

struct vp_debug_files;

/* `directories` ends with NULL, and may be NULL. On success the caller owns `*out`, which is NULL
 * if there is no place to search. vp_debug_files_free() accepts NULL. */
int vp_debug_files_open(char *const *directories, struct vp_debug_files **out,
			struct vp_error *err);
void vp_debug_files_free(struct vp_debug_files *files);

/* Gives a partial table the symbols of its debug file, and returns whether there was one. `name` is
 * the program's, for messages. */
bool vp_debug_files_complete(struct vp_debug_files *files, const char *name,
			     struct vp_symtab *table);
/* Returns the symbols of a copy of the program itself, which the caller frees, or NULL. A debug
 * file alone does not show where in the program its code lies. A build that is missing is sought
 * once. */
struct vp_symtab *vp_debug_files_read_program(struct vp_debug_files *files, const char *name,
					      const struct vp_buildid *id);
