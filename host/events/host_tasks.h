/* Keeps the records that describe the host's present threads and maps. perf writes those once, when
 * it starts, and a later piece of its stream cannot be read without them. */
#pragma once

#include "host/perfdata/header.h"

struct vp_host_tasks;

/* The header is borrowed. The caller owns the result; vp_host_tasks_free() accepts NULL. */
struct vp_host_tasks *vp_host_tasks_new(struct vp_header *header);
void vp_host_tasks_free(struct vp_host_tasks *t);

/* Takes the kernel's records of a stretch of time, in any order. Threads that had ended before
 * that stretch are forgotten. */
void vp_host_tasks_feed(struct vp_host_tasks *t, struct vp_cursor records);
/* Appends the COMM record of a thread, if it is known. */
void vp_host_tasks_put_name(const struct vp_host_tasks *t, uint32_t tid, struct vp_buffer *out);
/* Appends records for all that is known. Like perf's own at its start, they have no time. */
void vp_host_tasks_put_all(const struct vp_host_tasks *t, struct vp_buffer *out);
