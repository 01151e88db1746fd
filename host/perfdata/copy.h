/* Carries the records that perf itself wrote over from one recording into another. */
#pragma once

#include "host/perfdata/reader.h"
#include "host/perfdata/writer.h"

/* Returns whether the reader has absorbed a record of a pipe into the header, so that a file gets
 * it from there. */
bool vp_record_is_in_header(const struct vp_header *h, const struct vp_record *record);
/* Writes the last record of the reader's batch, which is one of perf's own, with its payload. */
int vp_copy_tool_record(struct vp_reader *reader, const struct vp_record *record,
			struct vp_writer *writer, struct vp_error *err);
