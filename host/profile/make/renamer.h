/* Gives the programs in an injected recording the names from their debug files.
 *
 * Each map of a guest program bears the id of a symbol file in perf's cache, and that file records
 * which build it stands for. A better symbol table is a new symbol file with a new id, so only the
 * ids in the maps change. */
#pragma once

#include "host/perfdata/reader.h"
#include "host/profile/output.h"
#include "host/symbols/debug_files.h"

struct vp_renamer;

/* The arguments are borrowed. The caller owns the result; vp_renamer_free() accepts NULL. */
struct vp_renamer *vp_renamer_new(const struct vp_reader_info *input,
				  const struct vp_output *output,
				  struct vp_debug_files *debug_files);
void vp_renamer_free(struct vp_renamer *r);
VP_DEFINE_FREEP(vp_renamer)

/* This vp_record_fn takes a record of a guest machine. If that is the map of a program with new
 * names, it changes the id in place. */
int vp_renamer_patch(const struct vp_record *map, void *renamer, struct vp_error *err);
/* Renames the output's sites and exits, and reports which files have new names and which have none.
 * Returns how many have. With `must_work`, it fails if none has and some could not be tried. */
int vp_renamer_finish(const struct vp_renamer *r, bool must_work, struct vp_error *err);
