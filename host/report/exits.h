/* Shows a profile's VM exits. */
#pragma once

#include "host/analysis/exits.h"

/* Appends the totals and then the rows to `out`, at most `top` lines of each, or with 0 all. */
void vp_exits_format(const struct vp_exits *exits, unsigned top, GString *out);
/* Appends the totals by reason alone. */
void vp_exits_format_reasons(const struct vp_exits *exits, unsigned top, GString *out);
