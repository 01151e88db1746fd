#include "host/source/clock_probe.h"

#include "common/messages.h"
#include "tests/unit/unit.h"

#include <sys/mman.h>

/* Returns how many round trips a burst takes, if the best so far has that error. */
static unsigned pings_with(uint64_t switch_bytes, uint64_t error)
{
	int fd = memfd_create("capture", MFD_CLOEXEC);
	struct vp_clock_probe p = { .capture = vp_capture_new(fd, "capture"),
				    .stored.host_time = 1,
				    .burst_ended = vp_now() - VP_SECOND,
				    .switch_bytes = switch_bytes };
	unsigned pings = 0;
	do {
		struct vp_pong pong = { .token = vp_clock_probe_next_ping(&p), .now = 1 };
		/* However slow this machine is, the trip is not the best, and the burst not too
		 * long. */
		pong.token = p.ping_sent -= VP_SECOND;
		p.best.error = error;
		p.burst_began = vp_now();
		VP_AUTO_BUFFER payload = { 0 };
		vp_pong_encode(&pong, &payload);
		vp_clock_probe_on_pong(&p, vp_buffer_cursor(&payload));
		pings++;
	} while (p.pings_left);
	vp_capture_free(p.capture);
	return pings;
}

static void only_a_guest_that_seldom_switches_and_answers_fast_is_spared_round_trips(void **state)
{
	assert_int_equal(pings_with(400, 20000), 1);
	assert_int_equal(pings_with(4000000, 20000), 8);
	assert_int_equal(pings_with(0, VP_MS), 8);
}

RUN_TESTS(
	cmocka_unit_test(only_a_guest_that_seldom_switches_and_answers_fast_is_spared_round_trips))
