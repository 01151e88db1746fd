/* The forms in which a tree of stacks is written. */
#pragma once

#include "host/analysis/stack_tree.h"

/* Saves one line for each stack of the event, which ends with its weight, as vp_save_output() does.
 */
int vp_save_folded(struct vp_tree_event *event, enum vp_weight weight, const char *path,
		   struct vp_error *err);

/* What a continuous profiler has to know of one file in a series. */
struct vp_pprof_series {
	struct vp_span real_time;
	uint64_t sampling_period; /* in nanoseconds */
	double ns_a_count;	  /* turns the event's periods into CPU time; 0 if unknown */
};

/* Appends a gzipped pprof profile of that time. Beside the counts it holds the periods where those
 * vary. */
void vp_export_pprof(const struct vp_stack_tree *tree, struct vp_tree_event *event,
		     enum vp_weight weight, struct vp_span real_time, struct vp_buffer *out);
/* Appends one of a series, which holds the CPU time beside the counts if that is known. */
void vp_write_pprof(const struct vp_stack_tree *tree, struct vp_tree_event *event,
		    enum vp_weight weight, const struct vp_pprof_series *series,
		    struct vp_buffer *out);
