/* Works out which files the maps of a guest's own recording stand for, and where under
 * --guestmount each may be. A path alone proves little: inside a chroot it means another file. */
#pragma once

#include "common/sideband.h"
#include "host/model/boot.h"
#include "host/perfdata/header.h"

struct vp_recorded_files;

/* The boot and the descriptor are borrowed. The caller owns the result. */
struct vp_recorded_files *vp_recorded_files_new(struct vp_boot *boot, int root_fd);
void vp_recorded_files_free(struct vp_recorded_files *files);
VP_DEFINE_FREEP(vp_recorded_files)
/* Returns the file of a map, which the boot owns, or NULL if there are too many. `from_proc` says
 * that perf read the map from /proc, where paths start at the real root. */
struct vp_dso *vp_recorded_files_get(struct vp_recorded_files *files,
				     const struct vp_task_event *map,
				     const struct vp_file_identity *identity, bool from_proc);
/* Settles which paths are safe to try, once all maps are known. */
void vp_recorded_files_finish(struct vp_recorded_files *files, const struct vp_header *header);
