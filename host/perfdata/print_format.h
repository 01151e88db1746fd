/* A tracepoint's print format is a C expression, and libtraceevent crashes on damaged ones. So this
 * process parses only the fields, and a child runs the expression. */
#pragma once

#include "host/base/base.h"

/* Returns a tracepoint's format with an empty print format. The caller frees it. */
char *vp_format_without_print(struct vp_cursor format);
/* Returns the line that a format prints for a record, or NULL if it fails. The caller frees it. */
char *vp_format_print(struct vp_cursor format, int long_size, struct vp_cursor raw);
