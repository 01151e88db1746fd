/* Has stock `perf script` name a profile's stacks, where only perf can unwind them, and turns what
 * it prints into events. */
#pragma once

#include "host/events/event.h"
#include "host/perfdata/reader.h"

/* Hands every sample to the consumer as a VP_EVENT_SAMPLE. Its frames and its comm last only while
 * it is delivered. An event that only perf knows gets an evsel with a name and the next index.
 * `profile` is for messages. */
int vp_script_read(const struct vp_reader *reader, const char *profile,
		   const struct vp_event_consumer *consumer, struct vp_error *err);
