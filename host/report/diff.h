/* Shows a comparison of two profiles. */
#pragma once

#include "host/analysis/comparison.h"

/* Appends a table for each level to `out`, with at most `top` rows, or with 0 all. */
void vp_diff_format(const struct vp_comparison *c, unsigned top, GString *out);
/* Returns an array of all rows, which the caller owns. */
json_object *vp_diff_json(const struct vp_comparison *c);
/* Returns what the percentages of CPU time are of, such as "of one CPU". */
const char *vp_diff_unit(const struct vp_comparison *c);
