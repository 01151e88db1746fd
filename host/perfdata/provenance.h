/* Where, when and on which clock a recording was made, and whether it has been injected. */
#pragma once

#include "host/base/timebase.h"
#include "host/perfdata/reader.h"

/* Returns the clock that a recording's times are on. */
struct vp_timebase vp_recording_timebase(const struct vp_reader *reader);
/* Returns the name of the recorded host, which is empty if the recording has none. */
const char *vp_recording_host(const struct vp_reader *reader);
/* Returns a real time by which the recording had begun, or 0 if none is known. */
uint64_t vp_recording_begun_by(const struct vp_reader *reader);
/* Returns whether the first guest sample of a recording has a machine. The answer is false for a
 * recording that can be read only once. */
bool vp_recording_is_injected(const struct vp_reader *reader);
