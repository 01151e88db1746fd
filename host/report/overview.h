/* The tables of `top`, as text. */
#pragma once

#include "host/analysis/hot_spots.h"
#include "host/findings/gauges.h"
#include "host/session/watch.h"

/* By a gauge, the largest first, or with VP_GAUGES by name. */
struct vp_order {
	enum vp_gauge gauge;
	bool is_reversed;
};

/* Returns the VMs whose names hold `filter`, in that order. The caller frees the array. */
GPtrArray *vp_overview_rows(const struct vp_times *times, struct vp_order order,
			    const char *filter);
/* Appends the headings, and a line for each of those VMs. Names are cut to `name_width`. */
void vp_overview_format(const struct vp_watch *watch, const struct vp_times *times,
			const GPtrArray *rows, unsigned name_width, GString *out);
/* Appends the headings, and a line for each of a VM's vCPUs. */
void vp_overview_format_vcpus(const struct vp_watch *watch, const struct vp_vm_times *vm,
			      GString *out);
/* Appends a heading, and a line for each of a VM's hot spots. `tree` may be NULL. */
void vp_overview_format_hot(const struct vp_stack_tree *tree, const struct vp_vm_times *vm,
			    enum vp_hot_list list, GString *out);
/* Returns the heading of the column that an order goes by. */
const char *vp_overview_heading(enum vp_gauge gauge);
