/* Finds out who uses a block device: which VMs, units and programs. */
#pragma once

#include "host/counters/io_cgroup.h"

struct vp_io_user {
	char *directory; /* of its cgroup */
	GArray *traffic; /* vp_io_amounts, added up over the scans, without that of listed children
			  */
	/* These describe the process in it that did most of the I/O, and are NULL or 0 without one.
	 */
	uint32_t pid;
	char *program, *unit, *vm;
};

struct vp_io_users;

/* `cgroup` is any cgroup of the hierarchy. The caller frees the result; vp_io_users_free() accepts
 * NULL. `root` is "", except in tests. */
struct vp_io_users *vp_io_users_new(const char *root, const struct vp_io_cgroup *cgroup);
void vp_io_users_free(struct vp_io_users *users);
/* Reads the cgroups without counting what has changed, as the start for the next scan. Reading all
 * processes too costs more, and lets that scan name programs. Otherwise only the one after it does.
 */
void vp_io_users_start(struct vp_io_users *users, bool with_processes);
/* Reads the cgroups whose traffic has changed since the start or the last scan. */
void vp_io_users_scan(struct vp_io_users *users);
/* Returns those who made a tenth or more of a device's traffic between the last two scans. The
 * caller frees the array, whose items are valid until the next scan. */
GPtrArray *vp_io_users_of(struct vp_io_users *users, dev_t device);
