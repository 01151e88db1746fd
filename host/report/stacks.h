/* Reads a profile's stacks: in process, or through perf where only that can unwind them. */
#pragma once

#include "host/analysis/analysis.h"
#include "host/analysis/stack_times.h"

struct vp_stacks_options {
	bool joined; /* the host's work on a vCPU goes under the guest code that it is for */
	bool with_slices;
	bool guests_only;
	bool only_first_event; /* the tree's other events may lack their stacks */
};

/* Zero-initialise it. */
struct vp_profile_stacks {
	struct vp_reader *reader;
	struct vp_stack_tree *tree;
	bool is_joined; /* it takes a profile with sites */
	struct vp_times *times;
	/* When the selected time began, since 1970, and for how long it lasted. It is never empty.
	 */
	struct vp_span real_time;
	struct vp_stack_times *slices; /* NULL unless they were asked for */
};

/* Opens the profile, and analyses it. `parts` is as for vp_profile_analyse(). The caller clears
 * `out`, also after a failure. */
int vp_profile_stacks_open(struct vp_selection *selection, unsigned parts,
			   struct vp_profile_stacks *out, struct vp_error *err);
/* Then reads every selected sample into a tree. */
int vp_profile_stacks_read(struct vp_selection *selection, struct vp_stacks_options options,
			   struct vp_profile_stacks *out, struct vp_error *err);
/* Frees what has been read. */
void vp_profile_stacks_clear(struct vp_profile_stacks *stacks);
