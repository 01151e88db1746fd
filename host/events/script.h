/* Has stock `perf script` name a profile's stacks, where only perf can unwind them. */
#pragma once

#include "host/analysis/stack_builder.h"

/* Hands every selected sample to the builder. `reader` must have read the profile to its end. */
int vp_script_read(const struct vp_reader *reader, const struct vp_selection *selection,
		   struct vp_stack_builder *builder, struct vp_error *err);
