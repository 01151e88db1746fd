#include "guest-agent/base/children.h"

#include "tests/unit/unit.h"

#include <signal.h>

#define PATIENCE_MS 60000

/* A defunct process still takes signals. */
static void a_child_that_is_ended_goes_without_a_further_call(void **state)
{
	pid_t child = fork();
	if (child == 0)
		for (;;)
			pause();
	assert_true(child > 0);
	vp_child_end(child);
	for (unsigned ms = 0; ms < PATIENCE_MS && kill(child, 0) == 0; ms++)
		usleep(1000);
	assert_int_equal(kill(child, 0), -1);
}

RUN_TESTS(cmocka_unit_test(a_child_that_is_ended_goes_without_a_further_call))
