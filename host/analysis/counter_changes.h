/* Compares the counters of one VM in two profiles. */
#pragma once

#include "host/counters/table.h"

/* One counter that both profiles have. Index 0 is before, and 1 is after. */
struct vp_counter_change {
	enum vp_counter counter;
	char *instance;	 /* NULL for the VM as a whole */
	double shown[2]; /* as people read it, so a sum is a rate */
	char *texts[2];	 /* in place of that, for a setting */
	/* From 0 to 1. It is 1 for a setting that differs, and 0 for a change too small to matter.
	 */
	double size;
};

/* Returns the vp_counter_change items, the largest first. The caller frees the array. Disks and
 * other instances are compared by their names, and as a whole if those differ, as a tap's do after
 * a restart. */
GArray *vp_counter_changes(const struct vp_instance *before, const struct vp_instance *after);
