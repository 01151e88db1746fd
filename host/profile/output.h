/* A profile's place on disk. It is built beside its name, and appears whole or not at all. */
#pragma once

#include "host/base/base.h"

enum vp_layout {
	VP_LAYOUT_DIRECTORY,
	VP_LAYOUT_FILE,
	VP_LAYOUT_STREAM,
	VP_LAYOUT_NOWHERE,
};

struct vp_output {
	enum vp_layout layout;
	char *path;
	char *staging; /* the file or directory being built; NULL for a stream */
	int fd;	       /* of the data */
};

#define VP_EXITS_TABLE "exits.json"
#define VP_VMS_TABLE "vms.json"
#define VP_STACKS_EVENT "guest-stacks"

/* Whether a profile directory may hold this name beside its data. */
bool vp_is_companion(const char *name);

/* Checks, before any work, that `path` can be replaced without harm to `input`, which may be NULL.
 */
int vp_output_check(const char *path, const char *input, struct vp_error *err);
/* "-", devices and pipes are streams whatever `layout` says. A NULL path discards everything. */
int vp_output_open(const char *path, enum vp_layout layout, struct vp_output **out,
		   struct vp_error *err);
/* Moves the profile into place. What was there becomes PATH.old. */
int vp_output_commit(struct vp_output *o, struct vp_error *err);
/* Removes what was not committed. */
void vp_output_free(struct vp_output *o);
VP_DEFINE_FREEP(vp_output)
char *vp_path_without_slash(const char *path);
