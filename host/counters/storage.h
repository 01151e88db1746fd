/* Follows a disk image to the host's block devices. It reads /proc and /sys only, and never touches
 * a network filesystem, which may hang. In all functions `root` is "", except in tests. */
#pragma once

#include "host/base/base.h"

#include <sys/types.h>

/* A whole device. The kernel keeps limits and cgroup statistics for these, and not for partitions.
 */
struct vp_block_device {
	dev_t number;
	char *name;  /* the kernel's, such as "dm-3" */
	char *label; /* the name of a mapped device, such as "vg-root", or NULL */
	/* "solid-state", "rotating", "virtual", "network", "loop", "md", "dm" or "crypt". */
	const char *kind;
	GString *below; /* the names of the devices that it is made of, parted by blanks */
};

struct vp_storage {
	char *mount_point, *filesystem; /* NULL if the image is a device */
	char *network;	    /* the type of a network or FUSE filesystem in which it ends, or NULL */
	GPtrArray *devices; /* each before those below it; empty if none is known */
};

/* The mounts that one process sees. */
struct vp_mounts;

/* The caller frees the result; vp_mounts_free() accepts NULL. */
struct vp_mounts *vp_mounts_new(const char *root, uint32_t pid);
void vp_mounts_free(struct vp_mounts *mounts);
VP_DEFINE_FREEP(vp_mounts)
/* Returns whether files on the mount with that id can be examined without the risk of a hang. */
bool vp_mounts_is_local(struct vp_mounts *mounts, int mount_id);

/* These return the storage of a file on the mount with that id, and of a block device. The caller
 * frees it; vp_storage_free() accepts NULL. */
struct vp_storage *vp_storage_of_file(struct vp_mounts *mounts, int mount_id);
struct vp_storage *vp_storage_of_device(struct vp_mounts *mounts, dev_t number);
void vp_storage_free(struct vp_storage *storage);
VP_DEFINE_FREEP(vp_storage)

struct vp_block_stats {
	uint64_t reads, read_bytes, read_ns;
	uint64_t writes, write_bytes, write_ns;
	uint64_t flushes, flush_ns;
	bool has_flushes; /* Linux 5.5 added them, but not for device-mapper and md */
	uint64_t in_flight, busy_ns;
	bool is_suspended; /* by device-mapper, which does not count the requests that it holds */
};

/* Reads a device's counters. Returns false if it has gone, or if it keeps none. */
bool vp_block_device_stats(const char *root, const struct vp_block_device *device,
			   struct vp_block_stats *out);
