/* Reads the text that describes a tracepoint. libtraceevent parses it, and crashes on damaged
 * text, so that happens in a helper. */
#pragma once

#include "host/base/base.h"

struct vp_trace_field {
	char name[64];
	uint32_t offset, size; /* in a sample's raw data */
};

/* Where a tracepoint's samples have their fields. */
struct vp_trace_layout {
	uint64_t id;
	size_t field_count;
	struct vp_trace_field fields[];
};

/* Returns the layout in a format, which the caller frees with g_free(), or NULL if it is damaged.
 * `long_size` is the size of the recorded kernel's long. */
struct vp_trace_layout *vp_format_parse(struct vp_cursor format, uint8_t long_size);
/* Returns the field of a name, or NULL. */
const struct vp_trace_field *vp_trace_layout_find(const struct vp_trace_layout *layout,
						  const char *name);
/* Returns a tracepoint's format with an empty print format. The caller frees it. */
char *vp_format_without_print(struct vp_cursor format);
/* Returns the line that a format prints for a record, or NULL if it fails. The caller frees it. */
char *vp_format_print(struct vp_cursor format, uint8_t long_size, struct vp_cursor raw);
