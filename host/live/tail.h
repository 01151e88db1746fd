/* Reads the file that `perf record` is writing, in a thread, and has the files that its samples hit
 * fetched while it still records. A guest that resets then keeps the names of what ran before. */
#pragma once

#include "host/source/collector.h"

struct vp_tail;

/* Starts to follow `recording`, which need not exist yet. The arguments are borrowed until
 * vp_tail_finish(). */
struct vp_tail *vp_tail_start(const char *recording, struct vp_collector *collector,
			      const struct vp_capture_input *capture, uint64_t timeout);
/* Says that perf has ended. */
void vp_tail_end_recording(struct vp_tail *tail);
/* After the collector has stopped, waits until the last files are asked for, and frees the tail. A
 * failure only means that some symbols are missing. */
int vp_tail_finish(struct vp_tail *tail, struct vp_error *err);
