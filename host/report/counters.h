/* The counters as tables and as JSON. All of it follows from the rows of counters/table.h. */
#pragma once

#include "host/analysis/vm_times.h"
#include "host/base/table.h"
#include "host/counters/rollup.h"

/* Appends a tab and the heading of each row of a scope and an area that has one. */
void vp_counters_add_headings(GString *headings, enum vp_scope scope, enum vp_area area);
/* Adds a cell for each of those rows. */
void vp_counters_add_cells(struct vp_table *table, const struct vp_instance *instance,
			   enum vp_scope scope, enum vp_area area);
/* Adds a cell with one figure or text. */
void vp_counters_add_cell(struct vp_table *table, const struct vp_instance *instance,
			  enum vp_counter counter);
/* Appends a table of those columns, with a line for each instance of the scope, such as each disk,
 * that the vp_vm_times in `vms` have. Its first column is the VM's if `names_vms` is true. Appends
 * nothing and returns false if no figure is known. */
bool vp_counters_format(const GPtrArray *vms, enum vp_scope scope, enum vp_area area,
			bool names_vms, GString *out);
/* Does the same for the host's own instances, such as its devices. */
bool vp_counters_format_host(const struct vp_instance *host, enum vp_scope scope, enum vp_area area,
			     GString *out);
/* Adds to a VM's object its "counters", a list for each scope such as "disks", and the
 * "host_counters". */
void vp_counters_set_json(json_object *row, const struct vp_instance *vm,
			  const struct vp_instance *host);
