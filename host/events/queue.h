/* Holds items until their time is due, and can then give them in the order of time.
 *
 * perf writes each CPU's records as a run that is in order already, so sorting would waste most of
 * its work. Items are appended to large blocks as they come, and a new run begins wherever the time
 * falls. Taking them out is a merge of the runs through a heap, which has about one entry for each
 * CPU. No item is allocated or moved. */
#pragma once

#include "host/base/base.h"

#define VP_QUEUE_MAX_ITEM (96U << 10)

struct vp_queue;

/* The caller owns the result. */
struct vp_queue *vp_queue_new(void);
void vp_queue_free(struct vp_queue *q);

/* Returns room for an item of at most VP_QUEUE_MAX_ITEM bytes, aligned to 8. */
void *vp_queue_add(struct vp_queue *q, uint64_t time, size_t size);
/* Makes the items up to that time due. With `in_order` they will come by time, and those of one
 * time as they were added. Without it, the runs are not merged. */
void vp_queue_release(struct vp_queue *q, uint64_t up_to, bool in_order);
/* Takes the next item that is due, or returns NULL. The item lasts until the next call. */
const void *vp_queue_next(struct vp_queue *q);

/* Visits the items that are not due yet, in the order in which they were added. */
void vp_queue_each(const struct vp_queue *q, void (*visit)(const void *item, void *context),
		   void *context);
