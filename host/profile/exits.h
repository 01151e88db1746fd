/* The JSON of the table of exits: exits.json in a profile, and what `exits --json` prints. */
#pragma once

#include "host/analysis/exits.h"
#include "host/base/json.h"

/* Returns the rows as an array, which the caller owns. */
json_object *vp_exits_json(const struct vp_exits *exits);
/* Writes the table into a profile directory. */
int vp_exits_save(const struct vp_exits *exits, const char *directory, struct vp_error *err);
/* On success the caller owns `*out`. Fails with -ENOENT if the profile has no such table. */
int vp_exits_load(const char *directory, struct vp_exits **out, struct vp_error *err);
