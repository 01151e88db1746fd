#include "guest-agent/trace/switches.h"

#include "tests/unit/guest-agent/fixture.h"

static const uint64_t (*script)[2];

/* Stands in for the real one. It gives the switches of the script, each a time and the next tid. */
uint64_t vp_perf_ring_drain(struct vp_perf_ring *ring,
			    bool (*visit)(const struct vp_perf_ring_record *, void *),
			    void *context, bool *was_full)
{
	*was_full = false;
	for (; (*script)[0]; script++) {
		const uint64_t body[] = { (*script)[1] << 32, (*script)[0] };
		visit(&(struct vp_perf_ring_record){ PERF_RECORD_SWITCH_CPU_WIDE,
						     PERF_RECORD_MISC_SWITCH_OUT,
						     vp_cursor_over(body, sizeof(body)) },
		      context);
	}
	return 0;
}

static void a_cpu_is_busy_while_any_thread_runs_even_without_a_switch(void **state)
{
	struct vp_switches s = { .ring.fd = -1 };
	script = (const uint64_t[][2]){ { 100, 5 }, { 130, 6 }, { 150, 0 }, { 900, 7 }, { 0 } };
	vp_switches_send(&s, &((struct fixture *)*state)->port);
	assert_int_equal(vp_switches_take_busy(&s, 1000), 150);
	assert_int_equal(vp_switches_take_busy(&s, 3000), 2000);
	script = (const uint64_t[][2]){ { 2990, 0 }, { 0 } };
	vp_switches_send(&s, &((struct fixture *)*state)->port);
	assert_int_equal(vp_switches_take_busy(&s, 5000), 0);
	vp_switches_close(&s);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(a_cpu_is_busy_while_any_thread_runs_even_without_a_switch,
					  set_up, tear_down))
