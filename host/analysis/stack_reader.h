/* Names the stacks of a profile's samples with the resolver, and hands them to a builder. */
#pragma once

#include "host/analysis/stack_builder.h"
#include "host/events/replay.h"

#define VP_NEEDS_PERF 1

/* Reads the profile again from its start. Returns VP_NEEDS_PERF, with the builder in any state, if
 * only perf can make out its stacks: from copies of the stack, branch records or a processor trace,
 * or from records that are newer than this program. */
int vp_stack_reader_run(const struct vp_reader *profile, const struct vp_selection *selection,
			struct vp_stack_builder *builder, struct vp_error *err);
/* Does the same for the host's samples among records of a recording that is still being made. The
 * replay must have been fed as far as they go. */
void vp_stack_reader_name_host(const struct vp_reader *reader, struct vp_replay *replay,
			       struct vp_cursor records, const struct vp_selection *selection,
			       struct vp_stack_builder *builder);
