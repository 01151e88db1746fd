/* Shows a comparison of two profiles. */
#pragma once

#include "host/analysis/comparison.h"
#include "host/base/json.h"

/* Appends a table for each level to `out`, with at most `top` rows, or with 0 all. */
void vp_diff_format(const struct vp_comparison *c, unsigned top, GString *out);
/* Returns one row as JSON, which the caller owns. */
json_object *vp_diff_row_json(const struct vp_comparison *c, const struct vp_change *change);
/* Returns what the percentages of CPU time are of, such as "of one CPU". */
const char *vp_diff_unit(const struct vp_comparison *c);
