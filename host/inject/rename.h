/* Names a finished profile again, from debug files that have turned up since it was made.
 *
 * Each map of a guest program bears the id of a symbol file in perf's cache, and that file tells
 * which build it stands for. A better table is a new symbol file with a new id, so only the ids in
 * the maps change. */
#pragma once

#include "host/model/spool.h"
#include "host/perfdata/reader.h"
#include "host/profile/output.h"
#include "host/symbols/debug_files.h"

/* All of these are borrowed. */
struct vp_renamer_setup {
	const struct vp_reader_info *input;
	const struct vp_output *output;
	struct vp_debug_files *debug_files;
	struct vp_scratch *scratch;
};

struct vp_renamer;

/* The caller owns the result; vp_renamer_free() accepts NULL. */
struct vp_renamer *vp_renamer_new(const struct vp_renamer_setup *setup);
void vp_renamer_free(struct vp_renamer *r);

/* Takes an MMAP2 record of a guest machine, and changes its id where it lies. */
int vp_renamer_patch(struct vp_renamer *r, const struct vp_record *map, struct vp_error *err);
/* Gives the exits their new names, and says which files have some and which have none. Returns how
 * many have. With `must_work`, it is an error if there are none and some could not be tried. */
int vp_renamer_finish(const struct vp_renamer *r, bool must_work, struct vp_error *err);

/* Returns whether a recording has been injected. That is false for one that can be read only once.
 */
bool vp_is_profile(const struct vp_reader *reader);
