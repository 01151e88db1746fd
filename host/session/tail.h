/* Reads the file that `perf record` is writing, in a thread, and has the files that its samples hit
 * fetched while it still records. A guest that resets then keeps the names of what ran before. The
 * model that this takes is kept whole, so the profile can be made from it at once. */
#pragma once

#include "host/base/timebase.h"
#include "host/model/model.h"
#include "host/source/collector.h"

struct vp_tail;

/* Takes in what the guests have sent, and starts to follow `recording`, which need not exist yet.
 * The arguments are borrowed until vp_tail_free(). */
struct vp_tail *vp_tail_start(const char *recording, struct vp_collector *collector,
			      const struct vp_capture_input *capture, uint64_t timeout);
/* Says that perf has ended. */
void vp_tail_end_recording(struct vp_tail *tail);
/* After the collector has stopped, waits until the last files are asked for. A failure only means
 * that some symbols are missing. */
int vp_tail_finish(struct vp_tail *tail, struct vp_error *err);
/* After the collector has closed the capture, gives the whole model on the recording's clock. It
 * lasts as long as the tail. */
int vp_tail_model(struct vp_tail *tail, const struct vp_timebase *timebase, struct vp_model **out,
		  struct vp_error *err);
/* Frees a finished tail. It accepts NULL. */
void vp_tail_free(struct vp_tail *tail);
VP_DEFINE_FREEP(vp_tail)
