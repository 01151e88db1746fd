/* Cuts a recording's tracing data down to the formats of some tracepoints. The rest of it holds the
 * host's task names and kernel addresses. */
#pragma once

#include "host/base/base.h"

/* Returns what is to stand for the format of the tracepoint with that id, which the caller frees,
 * or NULL to leave it out. */
typedef char *(*vp_format_fn)(uint64_t id, const char *format, void *context);
/* Appends tracing data that has only what `keep` makes of each format. */
void vp_tracing_data_filter(struct vp_cursor data, vp_format_fn keep, void *context,
			    struct vp_buffer *out);
