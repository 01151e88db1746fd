#include "host/perfdata/gaps.h"

#include "tests/unit/perfdata/made_up.h"

#define LOST(count, time, cpu) RECORD(PERF_RECORD_LOST, FIRST_ID, count, 1, time, FIRST_ID, cpu)

static void a_gap_starts_at_the_last_record_of_its_own_ring(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
	VP_AUTO(vp_gaps_freep) struct vp_gaps *gaps = vp_gaps_new();
	const struct vp_record records[] = { SAMPLE(100, 0),
					     SAMPLE(180, 1),
					     LOST(3, 200, 0),
					     SAMPLE(500, 0),
					     LOST(1, 600, 0),
					     LOST(2, 250, 1),
					     RECORD(PERF_RECORD_LOST_SAMPLES, 6) };
	for (size_t i = 0; i < VP_COUNT(records); i++)
		vp_gaps_see(gaps, h->events->pdata[0], &records[i]);
	assert_true(vp_gaps_between(gaps, 110, 120) && vp_gaps_between(gaps, 240, 300));
	assert_true(vp_gaps_between(gaps, 400, 700));
	assert_false(vp_gaps_between(gaps, 50, 100) || vp_gaps_between(gaps, 250, 500));
	assert_int_equal(vp_gaps_lost(gaps), 6);
}

RUN_TESTS(cmocka_unit_test(a_gap_starts_at_the_last_record_of_its_own_ring))
