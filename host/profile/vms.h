/* The table of VMs in a profile, vms.json. */
#pragma once

#include "host/analysis/vm_table.h"

/* Writes an array of vp_vm_entry into a profile directory. */
int vp_vms_save(const GPtrArray *table, const char *directory, struct vp_error *err);
/* Does the same for the guests of a model, unless it has none. */
int vp_vms_save_guests(const GPtrArray *guests, const char *directory, struct vp_error *err);
/* Appends a profile's entries to `table`. It appends none if `directory` is NULL or has no such
 * table. */
int vp_vms_load(const char *directory, GPtrArray *table, struct vp_error *err);
