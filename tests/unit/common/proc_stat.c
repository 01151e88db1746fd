#include "common/proc_stat.h"

#include "common/io.h"
#include "tests/unit/unit.h"

#include <sys/prctl.h>

static void a_name_that_looks_like_fields_does_not_move_the_start(void **state)
{
	struct vp_process_start plain, tricky, first;
	assert_true(vp_process_start_read((uint32_t)getpid(), &plain));
	prctl(PR_SET_NAME, "a) R 1 2 (b) 3");
	assert_true(vp_process_start_read((uint32_t)getpid(), &tricky));
	assert_true(vp_process_start_read(1, &first));
	assert_int_equal(tricky.ticks, plain.ticks);
	assert_true(first.ticks < plain.ticks);
	uint64_t now = vp_clock_ns(CLOCK_REALTIME);
	assert_in_range(plain.real_time, now - 300 * VP_SECOND, now);
}

static void a_process_that_is_not_there_has_no_start(void **state)
{
	assert_false(vp_process_start_read(INT32_MAX, &(struct vp_process_start){ 0 }));
}

RUN_TESTS(cmocka_unit_test(a_name_that_looks_like_fields_does_not_move_the_start),
	  cmocka_unit_test(a_process_that_is_not_there_has_no_start))
