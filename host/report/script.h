/* Has stock `perf script` resolve a profile's stacks, so that there is one symboliser. */
#pragma once

#include "host/report/stack_tree.h"

/* The event that samples the CPU comes first. */
int vp_script_read(const char *profile, struct vp_stack_tree **out, struct vp_error *err);
