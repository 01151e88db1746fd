/* Shows a profile's table of VM exits. */
#pragma once

#include "host/base/json.h"

/* Appends at most `top` rows of real cost to `out`, and as many of halts; with 0, all of them. */
int vp_exits_format(const char *profile, unsigned top, GString *out, struct vp_error *err);
/* Gives every row. On success the caller owns `*rows`. */
int vp_exits_json(const char *profile, json_object **rows, struct vp_error *err);
