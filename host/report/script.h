/* Has stock `perf script` resolve a profile's stacks, so that there is one symboliser. */
#pragma once

#include "host/report/stack_tree.h"

/* Reads every sample into a tree, which the caller owns on success. The event that samples the CPU
 * comes first. On a hybrid CPU, an event is there for all cores together and for each kind. */
int vp_script_read(const char *profile, struct vp_stack_tree **out, struct vp_error *err);
