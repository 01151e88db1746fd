/* Turns an agent's answers about time into the clock pairs of a capture. */
#pragma once

#include "host/capture/file.h"
#include "host/source/tsc_clock.h"

struct vp_clock_probe {
	struct vp_capture *capture;
	uint32_t vm;
	struct vp_clock_pair stored, best; /* `best` is of the present burst of round trips */
	struct vp_clock_pair reference;	   /* the round trip against which the TSC is checked */
	uint64_t tsc_read_at;
	bool tsc_agreed;
	bool must_store;    /* the next round trip, however slow it is */
	uint64_t ping_sent; /* 0 if none is under way */
	uint64_t burst_began, burst_ended, next_burst;
	unsigned pings_left;
	uint64_t switch_bytes; /* of the SWITCHES since the last burst, which the caller counts */
};

/* Returns the time at which the next PING is due. */
uint64_t vp_clock_probe_due_at(const struct vp_clock_probe *p);
/* Returns the token of a PING that is to go out now, or 0 if none is due. */
uint64_t vp_clock_probe_next_ping(struct vp_clock_probe *p);
/* Takes in a PONG, and stores the best pair when a burst ends. */
void vp_clock_probe_on_pong(struct vp_clock_probe *p, struct vp_cursor payload);
/* Takes in a TSC reading. It is stored only if `clock`, which may be NULL, can place it and the
 * round trips agree. They then go on more slowly, as a check. */
void vp_clock_probe_on_tsc(struct vp_clock_probe *p, struct vp_tsc_clock *clock,
			   struct vp_cursor payload);
/* Takes in a PTP reading, which makes round trips unnecessary for a while. */
void vp_clock_probe_on_ptp(struct vp_clock_probe *p, struct vp_cursor payload);
