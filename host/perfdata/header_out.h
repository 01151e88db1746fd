/* Serialises a header, for a file or for a pipe. */
#pragma once

#include "host/perfdata/header.h"

/* Fails if an event has too many ids for its ATTR record. perf itself has no way round that. */
int vp_header_check_pipe(const struct vp_header *h, struct vp_error *err);
/* Appends the magic and the records that start a pipe. The header must pass the check above. */
void vp_header_put_pipe(struct vp_header *h, struct vp_buffer *out);
/* Appends the ATTR record of one event, whose ids must fit it. */
void vp_header_put_attr_record(const struct vp_header *h, const struct vp_evsel *event,
			       struct vp_buffer *out);
/* Returns how many more ids the event's ATTR record can hold. */
size_t vp_attr_record_room(const struct vp_evsel *event);
/* Returns where a file's records start if the header gets no more events. */
uint64_t vp_header_data_offset(const struct vp_header *h);
/* Fills `front` with what comes before a file's records, and `back` with what comes after. */
void vp_header_put_file(struct vp_header *h, uint64_t data_offset, uint64_t data_size,
			struct vp_buffer *front, struct vp_buffer *back);
