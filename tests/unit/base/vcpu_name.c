#include "host/base/vcpu_name.h"

#include "tests/unit/unit.h"

static void vcpu_threads_are_known_by_name(void **state)
{
	uint32_t number = 0;
	assert_true(vp_vcpu_name_parse("CPU 12/KVM", &number) && number == 12);
	assert_true(vp_vcpu_name_parse("fc_vcpu 3", &number) && number == 3);
	assert_true(vp_vcpu_name_parse("vcpu0", &number) && number == 0);
	assert_false(vp_vcpu_name_parse("CPU 0/TCG", &number) ||
		     vp_vcpu_name_parse("vcpu", &number));
}

RUN_TESTS(cmocka_unit_test(vcpu_threads_are_known_by_name))
