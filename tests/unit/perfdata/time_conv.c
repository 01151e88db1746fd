#include "host/perfdata/time_conv.h"

#include "tests/unit/perfdata/made_up.h"

static void ticks_convert_only_by_a_valid_record(void **state)
{
	const struct vp_record valid = RECORD(VP_RECORD_TIME_CONV, 10, 512, 1000, 0, 0, 1),
			       invalid = RECORD(VP_RECORD_TIME_CONV, 10, 512, 1000, 0, 0, 0);
	struct vp_time_conv conv = vp_time_conv_parse(&valid);
	assert_int_equal(vp_time_from_ticks(&conv, 600), 1300);
	assert_int_equal(vp_time_to_ticks(&conv, 1300), 600);
	conv = vp_time_conv_parse(&invalid);
	assert_int_equal(vp_time_from_ticks(&conv, 600), 600);
}

RUN_TESTS(cmocka_unit_test(ticks_convert_only_by_a_valid_record))
