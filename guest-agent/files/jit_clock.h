/* Converts the timestamps in a jitdump to the protocol's clock. They are of CLOCK_MONOTONIC, which
 * NTP steers, or of the CPU's counter. So the agent reads all three now and then. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct vp_clock_reading {
	uint64_t raw, monotonic, counter;
};

#define VP_JIT_CLOCK_READINGS 1024

/* Zero-initialise it. */
struct vp_jit_clock {
	struct vp_clock_reading readings[VP_JIT_CLOCK_READINGS];
	unsigned count;
};

/* Reads the three clocks, as close together as it can. */
struct vp_clock_reading vp_clock_reading_now(void);
/* Adds a reading. Old ones are thinned out to make room. */
void vp_jit_clock_add(struct vp_jit_clock *clock, struct vp_clock_reading reading);
/* Returns the raw clock's time at a timestamp, which is below 0 if that is before the clock's
 * start. It needs two readings, and gives INT64_MAX without them. */
int64_t vp_jit_clock_convert(const struct vp_jit_clock *clock, uint64_t timestamp, bool is_counter);
