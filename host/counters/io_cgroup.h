/* The I/O controller of cgroups, in either version: traffic, limits and pressure. */
#pragma once

#include "host/base/base.h"

#include <sys/types.h>

enum vp_io_measure {
	VP_IO_READ_BYTES,
	VP_IO_WRITE_BYTES,
	VP_IO_READS,
	VP_IO_WRITES,
	VP_IO_MEASURES
};

/* The traffic of a cgroup on one device, or its limits for each second, where 0 is none. */
struct vp_io_amounts {
	dev_t device;
	uint64_t of[VP_IO_MEASURES];
};

struct vp_io_cgroup {
	char *mount;	 /* of the hierarchy that has the controller */
	char *directory; /* the cgroup of the process with all its threads */
	char *pressure;	 /* the same in version 2, which alone measures pressure, or NULL */
	bool is_version_1;
};

/* Finds the cgroup of a process, or returns false. `root` is "", except in tests. The caller clears
 * `out` in either case. */
bool vp_io_cgroup_find(const char *root, uint32_t pid, struct vp_io_cgroup *out);
void vp_io_cgroup_clear(struct vp_io_cgroup *cgroup);

/* These return an array of vp_io_amounts, which the caller frees, or NULL if the controller is off
 * in that directory. The traffic includes that of the cgroups below. */
GArray *vp_io_cgroup_traffic(const char *directory, bool is_version_1);
GArray *vp_io_cgroup_limits(const char *directory, bool is_version_1);
/* Returns a device's item in such an array, or zeros. */
struct vp_io_amounts vp_io_amounts_of(const GArray *amounts, dev_t device);
/* Returns that item itself, which is appended if it is missing. */
struct vp_io_amounts *vp_io_amounts_add(GArray *amounts, dev_t device);
/* Gives the time for which some thread of the cgroup has waited for I/O, or returns false. */
bool vp_io_cgroup_pressure(const struct vp_io_cgroup *cgroup, uint64_t *ns);
/* Gives the bytes that a process has moved to and from storage, and in `*in_all`, which may be
 * NULL, those with the page cache too. Returns false if they cannot be read. */
bool vp_process_io_bytes(const char *root, uint32_t pid, uint64_t *on_storage, uint64_t *in_all);

/* Returns one measure, in bytes, for what requests of any size ask of a device. A request costs
 * about as much as moving 64 KiB. */
static inline double vp_io_load(double requests, double bytes)
{
	return requests * 65536 + bytes;
}
