#include "host/counters/schedstat.h"

/* The kernel updates a nohz_full CPU from another one, once a second. */
#define LONGEST_LAG (1100 * VP_MS)
/* The guest's time is counted in ticks, so its part is taken over this much run time. */
#define RUN_FOR_A_PART (250 * VP_MS)
/* A CPU's interrupt time is counted too coarsely to show more than this part. */
#define MOST_IN_INTERRUPTS 0.9

static bool has_stayed_runnable(const struct vp_schedstat_reading *last,
				const struct vp_schedstat_reading *now)
{
	return last->is_runnable && now->is_runnable && last->sleeps == now->sleeps;
}

/* A thread is on a CPU if it has arrived once more than it has left. The kernel does not count an
 * arrival after a preemption on the way to sleep, so the balance of the two sinks over time. */
static bool is_on_cpu(struct vp_schedstat *s, const struct vp_schedstat_reading *now)
{
	const struct vp_schedstat_reading *last = &s->last;
	int64_t balance = (int64_t)(now->arrivals - now->sleeps - now->preemptions);
	if (has_stayed_runnable(last, now) && last->preemptions == now->preemptions &&
	    last->arrivals == now->arrivals)
		s->balance_off_cpu = balance - (now->guest_ns > last->guest_ns ||
						now->ns[VP_SCHED_RUN] > last->ns[VP_SCHED_RUN] ||
						balance > s->balance_off_cpu);
	s->balance_off_cpu = MIN(CLAMP(s->balance_off_cpu, balance - 1, balance), 0);
	return balance > s->balance_off_cpu;
}

/* Gives what the counters have grown by, without what has been filled in for them. */
static void take_growth(struct vp_schedstat *s, const struct vp_schedstat_reading *now,
			uint64_t grown[VP_SCHED_TIMES])
{
	for (unsigned i = 0; i < VP_SCHED_TIMES; i++) {
		grown[i] = vp_sub_sat(now->ns[i], s->last.ns[i]) + s->behind[i];
		uint64_t repaid = MIN(grown[i], s->ahead[i]);
		grown[i] -= repaid;
		s->ahead[i] -= repaid;
		s->behind[i] = 0;
	}
	/* A switch brings the counters up to date, so what is still ahead was for interrupts. */
	if (now->arrivals != s->last.arrivals)
		s->ahead[VP_SCHED_WAIT] = 0;
	if (!has_stayed_runnable(&s->last, now))
		s->ahead[VP_SCHED_RUN] = 0;
}

/* A wait that began with a wake-up was taken for sleep until the next reading. It is made up for as
 * soon as an interval has room. */
static void put_off_excess(struct vp_schedstat *s, uint64_t whole, uint64_t grown[VP_SCHED_TIMES])
{
	uint64_t excess = vp_sub_sat(grown[VP_SCHED_RUN] + grown[VP_SCHED_WAIT], whole);
	grown[VP_SCHED_RUN] = MIN(grown[VP_SCHED_RUN], whole);
	unsigned late = grown[VP_SCHED_WAIT] > grown[VP_SCHED_RUN] ? VP_SCHED_WAIT : VP_SCHED_RUN;
	grown[late] = MIN(grown[late], whole - grown[!late]);
	s->behind[late] = MIN(excess, s->unverified_sleep);
}

static void note_guest_part(struct vp_schedstat *s, const struct vp_schedstat_reading *now)
{
	uint64_t run = vp_sub_sat(now->ns[VP_SCHED_RUN], s->run_of_part);
	if (!run || (run < RUN_FOR_A_PART && s->run_of_part))
		return;
	s->guest_part = MIN((double)vp_sub_sat(now->guest_ns, s->guest_of_part) / (double)run, 1);
	s->run_of_part = now->ns[VP_SCHED_RUN];
	s->guest_of_part = now->guest_ns;
}

static void add_interval(struct vp_schedstat *s, const struct vp_schedstat_reading *now, bool runs)
{
	uint64_t whole = now->time - s->last.time, grown[VP_SCHED_TIMES];
	take_growth(s, now, grown);
	put_off_excess(s, whole, grown);
	uint64_t gap = whole - grown[VP_SCHED_RUN] - grown[VP_SCHED_WAIT];
	if (has_stayed_runnable(&s->last, now)) {
		unsigned missing = runs ? VP_SCHED_RUN : VP_SCHED_WAIT;
		grown[missing] += gap;
		s->ahead[missing] += gap;
		s->ahead[VP_SCHED_RUN] = MIN(s->ahead[VP_SCHED_RUN], LONGEST_LAG);
	} else {
		/* Interrupts fall on a thread as often as on the rest of its CPU's time. */
		double part = MIN((double)now->irq_ns / (double)whole, MOST_IN_INTERRUPTS);
		uint64_t interrupted =
			MIN((uint64_t)((double)grown[VP_SCHED_RUN] * part / (1 - part)), gap);
		grown[VP_SCHED_RUN] += interrupted;
		/* Only the counters of a thread that sleeps are known to be up to date. */
		s->unverified_sleep = now->is_runnable
					      ? s->unverified_sleep + gap - interrupted
					      : s->behind[VP_SCHED_RUN] + s->behind[VP_SCHED_WAIT];
	}
	for (unsigned i = 0; i < VP_SCHED_TIMES; i++)
		s->ns[i] += grown[i];
	s->guest_ns += (uint64_t)(s->guest_part * (double)grown[VP_SCHED_RUN]);
}

void vp_schedstat_update(struct vp_schedstat *s, const struct vp_schedstat_reading *now)
{
	bool runs = now->is_runnable && is_on_cpu(s, now);
	note_guest_part(s, now);
	if (!s->last.time) {
		memcpy(s->ns, now->ns, sizeof(s->ns));
		s->guest_ns = now->guest_ns;
	} else if (now->time > s->last.time) {
		add_interval(s, now, runs);
	}
	s->last = *now;
}
