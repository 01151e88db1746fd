/* Shows a profile's table of VM exits. */
#pragma once

#include "host/base/base.h"

#include <stdio.h>

/* Shows at most `top` rows of real cost, and as many of halts; with 0, all. */
int vp_exits_print(const char *profile, unsigned top, FILE *to, struct vp_error *err);
int vp_exits_print_json(const char *profile, struct vp_error *err);
