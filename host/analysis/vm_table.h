/* What is known of the VMs apart from the events. A live session takes it from the model, and a
 * profile keeps it in vms.json, which profile/vms.h loads and saves. */
#pragma once

#include "host/analysis/guest_idle.h"

/* One process of a VM. The entry owns its fields. */
struct vp_vm_entry {
	uint32_t pid;
	char *name;
	char *uuid;	   /* NULL unless libvirt gave it */
	char *comm;	   /* its name in perf's command column, or NULL */
	GArray *vcpu_tids; /* uint32_t */
	GArray *idle_code; /* vp_idle_code, or NULL if its kernel's symbols are unknown */
};

/* Returns an empty array of entries, which frees them. The caller frees the array. */
GPtrArray *vp_vm_table_new(void);
/* Appends an entry without vCPUs, and returns it. The texts are copied, and the last two may be
 * NULL. */
struct vp_vm_entry *vp_vm_table_add(GPtrArray *table, uint32_t pid, const char *name,
				    const char *uuid, const char *comm);
/* Appends a guest's entry without its idle code, which takes a search, and returns the entry. */
struct vp_vm_entry *vp_vm_table_add_guest(GPtrArray *table, const struct vp_guest *guest);
