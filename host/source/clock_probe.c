#include "host/source/clock_probe.h"

#include "common/messages.h"

#define BURST_PINGS 8
#define BURST_INTERVAL (250 * VP_MS)
#define BURST_LIMIT (250 * VP_MS) /* a slow guest gets fewer */
#define BYTES_PER_SWITCH 4
#define UNSURE_DIVISOR 100 /* of the time */
#define GOOD_ERROR (100 * VP_MS / 1000)
#define PING_GIVEN_UP (2 * VP_SECOND)
/* A flood of readings must cost no flood of reads in debugfs. */
#define TSC_READ_SPACING VP_MS
#define CHECK_INTERVAL VP_SECOND
#define READING_SPACING (20 * VP_MS)
#define PTP_OLDEST (10 * VP_SECOND)
#define DRIFT_DIVISOR 10000 /* clocks drift apart by less than 100 ppm */
/* KVM does not scale a TSC whose rate is within 250 ppm of what a migrated guest expects. */
#define WIDEST_DRIFT_DIVISOR 2000

uint64_t vp_clock_probe_due_at(const struct vp_clock_probe *p)
{
	if (!p->pings_left)
		return p->next_burst;
	if (!p->ping_sent)
		return 0;
	/* The first answer is awaited however late it is, since nothing starts without it. */
	return p->stored.host_time ? p->ping_sent + PING_GIVEN_UP : VP_FOREVER;
}

uint64_t vp_clock_probe_next_ping(struct vp_clock_probe *p)
{
	uint64_t now = vp_now();
	if (now < vp_clock_probe_due_at(p))
		return 0;
	if (!p->pings_left) {
		p->pings_left = BURST_PINGS;
		p->burst_began = now;
		p->best.error = UINT64_MAX;
	}
	return p->ping_sent = now;
}

static uint64_t distance(uint64_t a, uint64_t b)
{
	return MIN(a - b, b - a);
}

/* Returns by how much the clocks have moved apart between two pairs, beyond the pairs' errors. */
static uint64_t slip(const struct vp_clock_pair *a, const struct vp_clock_pair *b)
{
	return vp_sub_sat(distance(a->host_time - a->guest_time, b->host_time - b->guest_time),
			  vp_add_sat(a->error, b->error));
}

/* A busy guest answers late. Such a pair is worth keeping only if it shows that the clocks slipped.
 */
static bool adds_nothing(const struct vp_clock_pair *old, const struct vp_clock_pair *pair)
{
	uint64_t drift = distance(pair->host_time, old->host_time) / DRIFT_DIVISOR;
	return old->host_time && !slip(old, pair) && pair->error > vp_add_sat(old->error, drift);
}

static void store(struct vp_clock_probe *p, const struct vp_clock_pair *pair,
		  enum vp_clock_source source)
{
	vp_capture_put_clock(p->capture, p->vm, pair->guest_time, pair->host_time, pair->error,
			     source);
	p->stored = *pair;
}

/* Round trips are most of what an idle guest pays. More of them help little once hardly any of the
 * guest's time lies within their error of a switch. */
static bool is_good_enough(const struct vp_clock_probe *p)
{
	uint64_t unsure = 2 * p->best.error * (p->switch_bytes / BYTES_PER_SWITCH);
	return p->stored.host_time && p->best.error <= GOOD_ERROR &&
	       unsure <= (vp_now() - p->burst_ended) / UNSURE_DIVISOR;
}

void vp_clock_probe_on_pong(struct vp_clock_probe *p, struct vp_cursor payload)
{
	uint64_t half = (vp_now() - p->ping_sent) / 2;
	struct vp_pong pong;
	if (!p->ping_sent || !vp_pong_decode(&payload, &pong) || pong.token != p->ping_sent)
		return;
	if (half < p->best.error)
		p->best = (struct vp_clock_pair){ pong.now, p->ping_sent + half, half };
	p->ping_sent = 0;
	if (--p->pings_left && vp_now() - p->burst_began < BURST_LIMIT && !is_good_enough(p))
		return;
	p->pings_left = 0;
	p->switch_bytes = 0;
	p->burst_ended = vp_now();
	p->next_burst = p->burst_ended + BURST_INTERVAL;
	if (p->must_store || !adds_nothing(&p->reference, &p->best))
		p->reference = p->best;
	if (p->must_store || !adds_nothing(&p->stored, &p->best))
		store(p, &p->best, VP_CLOCK_ROUND_TRIPS);
	p->must_store = false;
}

void vp_clock_probe_on_tsc(struct vp_clock_probe *p, struct vp_tsc_clock *clock,
			   struct vp_cursor payload)
{
	struct vp_tsc_reading reading;
	struct vp_clock_pair pair;
	if (!clock || !p->reference.host_time || vp_now() - p->tsc_read_at < TSC_READ_SPACING)
		return;
	p->tsc_read_at = vp_now();
	if (!vp_tsc_reading_decode(&payload, &reading) ||
	    !vp_tsc_clock_pair(clock, &reading, &pair))
		return;
	bool agrees = slip(&p->reference, &pair) <=
		      distance(pair.host_time, p->reference.host_time) / WIDEST_DRIFT_DIVISOR;
	/* Most likely the guest was paused, perhaps too briefly for a slow round trip to show it.
	 */
	if (p->tsc_agreed && !agrees) {
		p->must_store = true;
		p->best.error = UINT64_MAX;
	}
	p->tsc_agreed = agrees;
	p->next_burst = p->burst_ended + (agrees ? CHECK_INTERVAL : BURST_INTERVAL);
	if (agrees && pair.host_time >= p->stored.host_time + READING_SPACING)
		store(p, &pair, VP_CLOCK_TSC);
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
	struct vp_ptp_reading reading;
	if (!vp_ptp_reading_decode(&payload, &reading))
		return;
	const struct vp_clock_pair pair = { reading.guest_time,
					    reading.host_real_time - real_minus_raw(),
					    reading.error };
	/* Over a remote connection the reading is of another host's clock, and then round trips go
	 * on. */
	if (vp_now() - pair.host_time > PTP_OLDEST ||
	    pair.host_time < p->stored.host_time + READING_SPACING)
		return;
	store(p, &pair, VP_CLOCK_PTP);
	p->next_burst = vp_now() + 4 * BURST_INTERVAL;
	p->pings_left = 0;
	p->ping_sent = 0;
}
