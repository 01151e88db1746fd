/* Converts between perf's time and TSC ticks, by the formula of perf_event_open(2). */
#pragma once

#include "host/perfdata/format.h"

/* With a zero multiplier, as when there is no usable record, ticks are nanoseconds. */
struct vp_time_conv {
	uint64_t shift, multiplier, zero;
};

/* Returns the conversion that a TIME_CONV record describes. */
struct vp_time_conv vp_time_conv_parse(const struct vp_record *record);
/* Returns the TSC's value at one of perf's times. */
uint64_t vp_time_to_ticks(const struct vp_time_conv *conv, uint64_t time);
/* Returns perf's time at a value of the TSC. */
uint64_t vp_time_from_ticks(const struct vp_time_conv *conv, uint64_t ticks);
