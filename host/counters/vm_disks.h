/* Which disks a VM has, where they lie, and what libvirt has set and runs on them. */
#pragma once

#include "host/counters/reader.h"
#include "host/counters/storage.h"

struct vp_vm_disk {
	char *name, *source;
	char *file;		    /* the path of the VMM's descriptor, or NULL */
	char *protocol;		    /* with which the VMM itself reaches a server, or NULL */
	struct vp_storage *storage; /* NULL without a descriptor */

	GArray *limits; /* vp_counter_value, without owners */
	char *group;
	char *job; /* NULL if that is unknown */

	/* These belong to the reader. */
	uint64_t stuck_ns;
};

struct vp_vm_disks;

/* The caller frees the result; vp_vm_disks_free() accepts NULL. */
struct vp_vm_disks *vp_vm_disks_new(void);
void vp_vm_disks_free(struct vp_vm_disks *disks);
/* Returns the VM's vp_vm_disk items, which are valid until the next call, or NULL if neither
 * libvirt nor /proc has them. They are searched anew when the XML changes, and twice a minute. */
const GPtrArray *vp_vm_disks_get(struct vp_vm_disks *disks, const char *root,
				 const struct vp_polled_vm *vm, uint64_t now);
