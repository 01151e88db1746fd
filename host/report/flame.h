/* A profile as one HTML page, which needs nothing from the network. */
#pragma once

#include "host/analysis/comparison.h"
#include "host/report/stacks.h"

/* Appends a page with the findings, the summary, the exits, a timeline and a flame graph of every
 * event. It opens on `first`. The stacks must have their times and slices. */
void vp_write_flame(const struct vp_profile_stacks *stacks, const struct vp_tree_event *first,
		    enum vp_weight weight, const char *title, struct vp_buffer *out);
/* Appends a flame graph whose colours show what has grown and shrunk. The comparison must have
 * its tree. */
void vp_write_differential_flame(const struct vp_comparison *comparison, const char *title,
				 struct vp_buffer *out);
