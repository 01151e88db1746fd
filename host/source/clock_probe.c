#include "host/source/clock_probe.h"

#define BURST_PINGS 8
#define BURST_INTERVAL (250 * VP_MS)
#define PING_GIVEN_UP (2 * VP_SECOND)
#define PTP_SPACING (20 * VP_MS)
#define PTP_OLDEST (10 * VP_SECOND)
#define DRIFT_DIVISOR 10000 /* clocks drift apart by less than 100 ppm */

void vp_clock_probe_start_burst(struct vp_clock_probe *p)
{
	p->pings_left = BURST_PINGS;
	p->ping_sent = 0;
	p->best.error = UINT64_MAX;
}

bool vp_clock_probe_ping_is_due(struct vp_clock_probe *p)
{
	uint64_t now = vp_now();
	if (!p->pings_left && now >= p->next_burst)
		vp_clock_probe_start_burst(p);
	if (!p->pings_left || (p->ping_sent && now - p->ping_sent < PING_GIVEN_UP))
		return false;
	p->ping_sent = now;
	return true;
}

/* A busy guest answers late. Such a pair is worth keeping only if it shows that the clocks slipped.
 */
static bool adds_nothing(const struct vp_clock_pair *old, const struct vp_clock_pair *pair)
{
	uint64_t elapsed = pair->host_time - old->host_time,
		 in_guest = pair->guest_time - old->guest_time;
	uint64_t slip = MAX(elapsed, in_guest) - MIN(elapsed, in_guest);
	return old->host_time && slip <= old->error + pair->error &&
	       pair->error > old->error + elapsed / DRIFT_DIVISOR;
}

static void store(struct vp_clock_probe *p, const struct vp_clock_pair *pair,
		  enum vp_clock_source source)
{
	vp_capture_put_clock(p->capture, p->vm, pair->guest_time, pair->host_time, pair->error,
			     source);
	p->stored = *pair;
}

void vp_clock_probe_on_pong(struct vp_clock_probe *p, struct vp_cursor payload)
{
	uint64_t half = (vp_now() - p->ping_sent) / 2;
	if (!p->ping_sent || vp_cursor_le64(&payload) != p->ping_sent)
		return;
	if (half < p->best.error)
		p->best = (struct vp_clock_pair){ vp_cursor_le64(&payload), p->ping_sent + half,
						  half };
	p->ping_sent = 0;
	if (--p->pings_left)
		return;
	p->next_burst = vp_now() + BURST_INTERVAL;
	if (!adds_nothing(&p->stored, &p->best))
		store(p, &p->best, VP_CLOCK_ROUND_TRIPS);
}

static uint64_t real_minus_raw(void)
{
	uint64_t offset = 0;
	for (uint64_t attempt = 0, narrowest = UINT64_MAX; attempt < 3; attempt++) {
		uint64_t before = vp_now(), real = vp_clock_ns(CLOCK_REALTIME),
			 took = vp_now() - before;
		if (took < narrowest) {
			narrowest = took;
			offset = real - (before + took / 2);
		}
	}
	return offset;
}

void vp_clock_probe_on_ptp(struct vp_clock_probe *p, struct vp_cursor payload)
{
	struct vp_clock_pair pair;
	pair.guest_time = vp_cursor_le64(&payload);
	pair.host_time = vp_cursor_le64(&payload) - real_minus_raw();
	pair.error = vp_cursor_le64(&payload);
	/* Over a remote connection it is another host's clock, and then round trips go on. */
	if (payload.overrun || vp_now() - pair.host_time > PTP_OLDEST ||
	    pair.host_time < p->stored.host_time + PTP_SPACING)
		return;
	store(p, &pair, VP_CLOCK_PTP);
	p->next_burst = vp_now() + 4 * BURST_INTERVAL;
	p->pings_left = 0;
	p->ping_sent = 0;
}
