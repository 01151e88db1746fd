/* Turns the scheduler's counters of a thread into times that are up to date.
 *
 * The counters are late or short in three ways. A wait is added only when it ends. On a nohz_full
 * CPU the run time moves once a second. Under CONFIG_IRQ_TIME_ACCOUNTING, the time of interrupts is
 * left out of it for good. What is missing would pass for sleep, so it is filled in where the
 * thread provably did not sleep, and taken off again when the counter catches up. */
#pragma once

#include "host/base/base.h"

enum vp_sched_time {
	VP_SCHED_RUN,
	VP_SCHED_WAIT,
	VP_SCHED_TIMES
};

/* What /proc says of a thread at one moment. */
struct vp_schedstat_reading {
	uint64_t time;
	uint64_t ns[VP_SCHED_TIMES], guest_ns;
	uint64_t arrivals; /* on a CPU */
	bool is_runnable;
	uint64_t sleeps, preemptions; /* only of a runnable thread */
	uint64_t irq_ns;	      /* of its CPU, since the reading before */
};

/* Zero-initialise it. */
struct vp_schedstat {
	/* These start as the counters, and together never rise faster than the clock. */
	uint64_t ns[VP_SCHED_TIMES];
	uint64_t guest_ns; /* a part of the run time */
	struct vp_schedstat_reading last;

	/* The rest belongs to schedstat.c. */
	uint64_t ahead[VP_SCHED_TIMES], behind[VP_SCHED_TIMES], unverified_sleep;
	int64_t balance_off_cpu;
	double guest_part;
	uint64_t run_of_part, guest_of_part;
};

/* Takes the thread's next reading. */
void vp_schedstat_update(struct vp_schedstat *s, const struct vp_schedstat_reading *now);
