/* Finds files by build-id in a directory that the user has given. */
#pragma once

#include "common/buildid.h"
#include "host/base/base.h"

struct vp_debug_dir;

/* On success the caller owns `*out`. */
int vp_debug_dir_open(const char *path, struct vp_debug_dir **out, struct vp_error *err);
void vp_debug_dir_free(struct vp_debug_dir *dir);

/* Returns the files whose path claims that build, as in gdb's .build-id tree, an unpacked debug
 * package and debuginfod's cache. They may be damaged. The caller frees the array. */
GPtrArray *vp_debug_dir_by_path(const struct vp_debug_dir *dir, const struct vp_buildid *id);
/* Returns the other files of that build, wherever they lie. The first call reads the whole tree,
 * and warns of what cannot be read. The caller frees the array. */
GPtrArray *vp_debug_dir_by_content(struct vp_debug_dir *dir, const struct vp_buildid *id);
