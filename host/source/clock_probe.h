/* Turns an agent's answers about time into the clock pairs of a capture. */
#pragma once

#include "host/capture/file.h"

struct vp_clock_pair {
	uint64_t guest_time, host_time, error;
};

struct vp_clock_probe {
	struct vp_capture *capture;
	uint32_t vm;
	struct vp_clock_pair stored, best; /* `best` is of the present burst of round trips */
	uint64_t ping_sent;		   /* 0 if none is under way */
	uint64_t next_burst;
	unsigned pings_left;
};

void vp_clock_probe_start_burst(struct vp_clock_probe *p);
/* Whether a PING should go out now. Its payload is `p->ping_sent`. */
bool vp_clock_probe_ping_is_due(struct vp_clock_probe *p);
void vp_clock_probe_on_pong(struct vp_clock_probe *p, struct vp_cursor payload);
void vp_clock_probe_on_ptp(struct vp_clock_probe *p, struct vp_cursor payload);
