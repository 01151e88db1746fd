/* The identities of the VMs in a profile or an interval, with labels that tell them apart. */
#pragma once

#include "host/analysis/vm_table.h"
#include "host/model/vm_identity.h"

struct vp_vm_names;

/* Returns a list without VMs, which the caller frees; vp_vm_names_free() accepts NULL. */
struct vp_vm_names *vp_vm_names_new(void);
void vp_vm_names_free(struct vp_vm_names *names);
VP_DEFINE_FREEP(vp_vm_names)
/* Adds each vp_vm_entry of a table of VMs. */
void vp_vm_names_add_table(struct vp_vm_names *names, const GPtrArray *table);
/* Adds a process, unless it is there. `name` is from its comms or its exits, and may be NULL. */
void vp_vm_names_add(struct vp_vm_names *names, uint32_t pid, const char *name);
/* Settles the names and makes the labels, once all processes have been added. */
void vp_vm_names_finish(struct vp_vm_names *names);

/* Returns the process with that pid, or NULL. */
const struct vp_vm_identity *vp_vm_names_find(const struct vp_vm_names *names, uint32_t pid);
/* Returns each vp_vm_identity, in the order in which they were added. */
const GPtrArray *vp_vm_names_all(const struct vp_vm_names *names);
