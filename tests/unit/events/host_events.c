#include "host/events/host_events.h"

#include "tests/unit/unit.h"

static void expect_next(const struct vp_host_event *event, void *next)
{
	assert_int_equal(event->time, (*(uint64_t *)next)++);
}

static void a_round_of_large_rings_comes_in_the_order_of_time(void **state)
{
	const uint64_t rings = 2, count = 600000;
	uint64_t next = 1;
	struct vp_header *h = vp_header_new();
	struct vp_host_events *events = vp_host_events_new(h, expect_next, &next);
	vp_host_events_deliver(events, 0);
	for (uint64_t ring = 0; ring < rings; ring++)
		for (uint64_t time = 1 + ring; time <= count; time += rings)
			vp_host_events_add(events, &(struct vp_host_event){ .time = time });
	vp_host_events_deliver(events, VP_FOREVER);
	assert_int_equal(next, count + 1);
	vp_host_events_free(events);
	vp_header_free(h);
}

RUN_TESTS(cmocka_unit_test(a_round_of_large_rings_comes_in_the_order_of_time))
