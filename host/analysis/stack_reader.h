/* Names the stacks of a profile's samples with the resolver, and hands them to a builder. */
#pragma once

#include "host/analysis/stack_builder.h"

#define VP_NEEDS_PERF 1

/* Reads the profile again from its start. Returns VP_NEEDS_PERF, with the builder in any state, if
 * only perf can make out its stacks: from copies of the stack, branch records or a processor trace,
 * or from records that are newer than this program. */
int vp_stack_reader_run(const struct vp_reader *profile, const struct vp_selection *selection,
			struct vp_stack_builder *builder, struct vp_error *err);
