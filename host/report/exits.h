/* Shows a profile's VM exits. */
#pragma once

#include "host/base/json.h"

/* Appends the totals and then the rows to `out`, at most `top` lines of each, or with 0 all. */
void vp_exits_format(json_object *rows, unsigned top, GString *out);
/* Appends the totals by reason alone. */
void vp_exits_format_reasons(json_object *rows, unsigned top, GString *out);
