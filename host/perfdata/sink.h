/* Writes bytes to a descriptor from a thread of its own, so that copying overlaps with parsing. */
#pragma once

#include "host/base/base.h"

#define VP_SINK_BLOCK (256U << 10)

struct vp_sink;

/* Returns a sink, which the caller frees. The descriptor stays the caller's, and with a negative
 * one the bytes are discarded. */
struct vp_sink *vp_sink_new(int fd);
/* Frees the sink. Blocks that have not been written by then are dropped. */
void vp_sink_free(struct vp_sink *s);
/* Returns an empty block of VP_SINK_BLOCK bytes, and waits if all of them are in use. */
uint8_t *vp_sink_take(struct vp_sink *s);
/* Hands over the block that was taken last. */
void vp_sink_give(struct vp_sink *s, size_t len);
/* Waits until every block that was given has been written. */
void vp_sink_drain(struct vp_sink *s);
/* Returns the first write error as a negative errno, or 0. Blocks after it are discarded. */
int vp_sink_status(const struct vp_sink *s);
