/* Writes the records with which perf describes what was there before it started. Each function
 * appends one record of the host, whose trailer has no time and fits the header's first event. */
#pragma once

#include "common/sideband.h"
#include "host/perfdata/header.h"

/* Appends the name of a thread. */
void vp_put_comm_record(const struct vp_header *h, uint32_t pid, uint32_t tid, const char *name,
			struct vp_buffer *out);
/* Appends a map of a process's code. */
void vp_put_map_record(const struct vp_header *h, const struct vp_task_event *map,
		       const struct vp_file_identity *identity, struct vp_buffer *out);
/* Appends a function that the kernel has generated. */
void vp_put_ksymbol_record(const struct vp_header *h, const char *name, uint64_t start,
			   uint64_t len, struct vp_buffer *out);
