/* The clock of a host recording, onto which a capture's times are mapped. */
#pragma once

#include "host/base/base.h"

/* The clocks that a capture can be mapped onto, in the order of its HOST_CLOCKS record. */
#define VP_HOST_CLOCKS                                                                          \
	{                                                                                       \
		CLOCK_MONOTONIC_RAW, CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI \
	}

struct vp_timebase {
	bool known; /* false for perf's default clock, which nothing else can read */
	clockid_t clock;
	uint64_t reference_real, reference_clock; /* one moment on both clocks; 0 if unknown */
	uint64_t written_at;			  /* real time; 0 if unknown */
};

/* For a capture that is read without a recording. */
#define VP_RAW_TIMEBASE ((struct vp_timebase){ .known = true, .clock = CLOCK_MONOTONIC_RAW })

/* Returns what has to be added to a time of vp_now() to put it on that clock, modulo 2^64. */
static inline uint64_t vp_timebase_offset(const struct vp_timebase *t)
{
	return t->known && t->clock != CLOCK_MONOTONIC_RAW ? vp_clock_ns(t->clock) - vp_now() : 0;
}
