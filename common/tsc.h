/* The time stamp counter of x86, beside the clock of the protocol. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The TSC read `ticks` within `error` nanoseconds of `time`. */
struct vp_tsc_pair {
	uint64_t time, ticks, error;
};

/* Reads both. Returns false on another architecture. */
bool vp_tsc_pair_read(struct vp_tsc_pair *out);
/* Returns the APIC id of the CPU that the caller is on, or UINT32_MAX on another architecture. */
uint32_t vp_apic_id(void);
