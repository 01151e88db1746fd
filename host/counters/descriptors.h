/* The disk images and taps that a VMM holds open, from /proc. */
#pragma once

#include "host/counters/storage.h"

struct vp_open_file {
	char *path; /* as the VMM sees it */
	int fd, mount_id;
	bool is_writable;
};

struct vp_open_tap {
	char *name; /* of a tap, or NULL for a macvtap */
	int index;  /* of a macvtap */
	unsigned queues;
};

struct vp_descriptors {
	uint32_t pid;
	GPtrArray *files, *taps;
	unsigned vhost_queues; /* the descriptors of vhost-net, of which each queue has one */
	struct vp_mounts *mounts;
};

/* Returns NULL if the process has gone or belongs to another user. The caller frees the result;
 * vp_descriptors_free() accepts NULL. `root` is that of the mounts and devices, as in storage.h. */
struct vp_descriptors *vp_descriptors_read(const char *root, uint32_t pid);
void vp_descriptors_free(struct vp_descriptors *descriptors);
VP_DEFINE_FREEP(vp_descriptors)
/* Returns the file that the VMM has opened by that path, which may have symbolic links, or NULL. */
const struct vp_open_file *vp_descriptors_find(const struct vp_descriptors *descriptors,
					       const char *path);
/* Returns the files that seem to be disk images, for a VMM that no manager describes. The caller
 * frees the array, whose items are borrowed. */
GPtrArray *vp_descriptors_images(const struct vp_descriptors *descriptors);
/* Returns the storage of one of the files, which the caller frees. */
struct vp_storage *vp_descriptors_storage(const struct vp_descriptors *descriptors,
					  const struct vp_open_file *file);
