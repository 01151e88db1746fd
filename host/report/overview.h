/* The tables of `top`, as text. */
#pragma once

#include "host/analysis/hot_spots.h"
#include "host/counters/table.h"
#include "host/session/watch.h"

/* By a figure, the largest first, or with VP_COUNTER_NONE by name. */
struct vp_order {
	enum vp_counter counter;
	bool is_reversed;
};

/* Returns the VMs whose names hold `filter`, in that order. The caller frees the array. */
GPtrArray *vp_overview_rows(const struct vp_times *times, struct vp_order order,
			    const char *filter);
/* Appends the headings, and a line for each of those VMs. Unless `width` is 0, it cuts names and
 * leaves out the lesser columns in order to fit. */
void vp_overview_format(const struct vp_watch *watch, const GPtrArray *rows, struct vp_order order,
			unsigned width, GString *out);
/* Appends the headings, and a line for each of a VM's vCPUs. */
void vp_overview_format_vcpus(const struct vp_watch *watch, const struct vp_vm_times *vm,
			      GString *out);
/* Appends a heading, and a line for each of a VM's hot spots. `tree` may be NULL. */
void vp_overview_format_hot(const struct vp_stack_tree *tree, const struct vp_vm_times *vm,
			    enum vp_hot_list list, GString *out);
/* Returns the heading of the column that an order goes by. */
const char *vp_overview_heading(enum vp_counter counter);
