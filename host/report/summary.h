/* Where each VM's CPU time went. */
#pragma once

#include "host/base/json.h"

/* Appends a table with one row for each VM to `out`. */
int vp_summary_format(const char *profile, GString *out, struct vp_error *err);
/* Gives an array with one object for each VM. On success the caller owns `*out`. */
int vp_summary_json(const char *profile, json_object **out, struct vp_error *err);
