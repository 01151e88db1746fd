/* Shows a profile's VM exits. */
#pragma once

#include "host/analysis/selection.h"
#include "host/base/json.h"

/* Gives the selected rows, which the caller owns on success. */
int vp_exits_read(struct vp_selection *selection, json_object **rows, struct vp_error *err);
/* Appends the totals and then the rows to `out`, at most `top` lines of each, or with 0 all. */
void vp_exits_format(json_object *rows, unsigned top, GString *out);
/* Appends the totals by reason alone. */
void vp_exits_format_reasons(json_object *rows, unsigned top, GString *out);
