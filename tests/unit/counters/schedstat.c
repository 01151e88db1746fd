#include "host/counters/schedstat.h"

#include "tests/unit/unit.h"

/* A thread under a scheduler that counts as the kernel's does, in steps of a millisecond. */
struct thread {
	unsigned tick_ms;   /* 1000 on a nohz_full CPU */
	unsigned irq_every; /* each so many steps go to an interrupt, if not 0 */
	unsigned interval_ms;

	enum {
		ASLEEP,
		WAITS,
		RUNS
	} state;
	unsigned step;
	uint64_t uncounted[VP_SCHED_TIMES];
	struct vp_schedstat_reading proc;
	struct vp_schedstat times;
};

static void count(struct thread *t, enum vp_sched_time time)
{
	t->proc.ns[time] += t->uncounted[time];
	t->uncounted[time] = 0;
}

static void read_proc(struct thread *t)
{
	t->proc.time = VP_SECOND + t->step * VP_MS;
	t->proc.is_runnable = t->state != ASLEEP;
	vp_schedstat_update(&t->times, &t->proc);
	t->proc.irq_ns = 0;
}

static void spend(struct thread *t, unsigned state, unsigned ms)
{
	if (t->state == RUNS && state != RUNS) {
		count(t, VP_SCHED_RUN);
		*(state == ASLEEP ? &t->proc.sleeps : &t->proc.preemptions) += 1;
	} else if (t->state != RUNS && state == RUNS) {
		count(t, VP_SCHED_WAIT);
		t->proc.arrivals++;
	}
	t->state = state;
	if (!t->step)
		read_proc(t);
	for (; ms; ms--) {
		bool is_interrupt = t->irq_every && t->step % t->irq_every == 0;
		t->proc.irq_ns += is_interrupt ? VP_MS : 0;
		t->uncounted[VP_SCHED_WAIT] += state == WAITS ? VP_MS : 0;
		t->uncounted[VP_SCHED_RUN] += state == RUNS && !is_interrupt ? VP_MS : 0;
		if (++t->step % t->tick_ms == 0)
			count(t, VP_SCHED_RUN);
		if (t->step % t->interval_ms == 0)
			read_proc(t);
	}
}

#define assert_ms(t, time, ms) \
	assert_in_range((t).times.ns[time] / VP_MS, (ms)*98 / 100, (ms)*102 / 100)

static void a_wait_counts_while_it_lasts_and_only_once(void **state)
{
	struct thread t = { .tick_ms = 4, .interval_ms = 250 };
	spend(&t, RUNS, 600);
	spend(&t, WAITS, 2400);
	assert_ms(t, VP_SCHED_WAIT, 2400);
	spend(&t, RUNS, 100);
	spend(&t, ASLEEP, 1900);
	assert_ms(t, VP_SCHED_WAIT, 2400);
	assert_ms(t, VP_SCHED_RUN, 700);
}

static void a_long_wait_after_a_wakeup_loses_nothing(void **state)
{
	struct thread t = { .tick_ms = 4, .interval_ms = 1000 };
	spend(&t, ASLEEP, 1200);
	spend(&t, WAITS, 3700);
	spend(&t, RUNS, 100);
	spend(&t, ASLEEP, 3000);
	assert_ms(t, VP_SCHED_WAIT, 3700);
}

static void naps_between_long_waits_hide_none_of_them(void **state)
{
	struct thread t = { .tick_ms = 4, .interval_ms = 250 };
	unsigned waited = 0;
	for (unsigned i = 0; i < 200; i++) {
		unsigned wait = 1 + i * 377 % 600;
		spend(&t, RUNS, 10);
		spend(&t, ASLEEP, 1);
		spend(&t, WAITS, wait);
		waited += wait;
	}
	assert_ms(t, VP_SCHED_WAIT, waited);
}

static void a_wait_from_before_the_first_reading_is_left_out(void **state)
{
	struct thread t = { .tick_ms = 4,
			    .interval_ms = 100,
			    .uncounted[VP_SCHED_WAIT] = 9 * VP_SECOND };
	spend(&t, WAITS, 1000);
	spend(&t, RUNS, 100);
	spend(&t, ASLEEP, 3000);
	assert_ms(t, VP_SCHED_WAIT, 1000);
}

static void a_tickless_cpu_has_no_false_sleep_or_wait(void **state)
{
	struct thread t = { .tick_ms = 1000, .interval_ms = 50 };
	spend(&t, RUNS, 2900);
	assert_ms(t, VP_SCHED_RUN, 2900);
	spend(&t, ASLEEP, 2100);
	assert_ms(t, VP_SCHED_RUN, 2900);
	assert_int_equal(t.times.ns[VP_SCHED_WAIT], 0);
}

static void interrupts_are_time_on_the_cpu(void **state)
{
	struct thread busy = { .tick_ms = 4, .irq_every = 3, .interval_ms = 500 }, light = busy;
	for (unsigned i = 0; i < 100; i++) {
		spend(&busy, WAITS, 3);
		spend(&busy, RUNS, 57);
		spend(&light, RUNS, 30);
		spend(&light, ASLEEP, 30);
	}
	assert_in_range(busy.times.ns[VP_SCHED_RUN] / VP_MS, 5500, 5700);
	assert_in_range(busy.times.ns[VP_SCHED_WAIT] / VP_MS, 300, 500);
	assert_ms(light, VP_SCHED_RUN, 3000);
}

static void the_guests_part_moves_with_the_run_time(void **state)
{
	struct vp_schedstat times = { 0 };
	struct vp_schedstat_reading now = { .time = 1,
					    .ns[VP_SCHED_RUN] = 4 * VP_SECOND,
					    .guest_ns = 3 * VP_SECOND };
	vp_schedstat_update(&times, &now);
	now.time += VP_SECOND;
	now.ns[VP_SCHED_RUN] += 4 * VP_MS;
	vp_schedstat_update(&times, &now);
	assert_int_equal(times.guest_ns, 3 * VP_SECOND + 3 * VP_MS);
}

RUN_TESTS(cmocka_unit_test(a_wait_counts_while_it_lasts_and_only_once),
	  cmocka_unit_test(a_long_wait_after_a_wakeup_loses_nothing),
	  cmocka_unit_test(naps_between_long_waits_hide_none_of_them),
	  cmocka_unit_test(a_wait_from_before_the_first_reading_is_left_out),
	  cmocka_unit_test(a_tickless_cpu_has_no_false_sleep_or_wait),
	  cmocka_unit_test(interrupts_are_time_on_the_cpu),
	  cmocka_unit_test(the_guests_part_moves_with_the_run_time))
