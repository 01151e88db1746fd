/* Serialises a header, for a file or for a pipe. */
#pragma once

#include "host/perfdata/header.h"

/* The magic and the records that start a pipe. */
void vp_header_put_pipe(struct vp_header *h, struct vp_buffer *out);
void vp_header_put_attr_record(const struct vp_header *h, const struct vp_event *event,
			       struct vp_buffer *out);
/* How many more ids the event's ATTR record can hold. */
size_t vp_attr_record_room(const struct vp_event *event);
/* Where a file's records start if the header has no more events than now. */
uint64_t vp_header_data_offset(const struct vp_header *h);
/* What comes before a file's records, and what comes after. */
void vp_header_put_file(struct vp_header *h, uint64_t data_offset, uint64_t data_size,
			struct vp_buffer *front, struct vp_buffer *back);
