#include "common/error.h"

#include "tests/unit/unit.h"

static void context_goes_in_front_and_the_errno_behind(void **state)
{
	struct vp_error err;
	errno = ENOENT;
	int r = vp_error_errno(&err, "cannot open %s", "x");
	assert_int_equal(vp_error_prefix(&err, r, "VM '%s'", "web"), -ENOENT);
	assert_string_equal(err.message, "VM 'web': cannot open x: No such file or directory");
}

static void a_failure_without_an_errno_is_still_negative(void **state)
{
	struct vp_error err;
	assert_int_equal(vp_error_set(&err, 0, "odd"), -EIO);
}

static void a_message_is_cut_to_fit_and_cannot_drive_a_terminal(void **state)
{
	struct vp_error err;
	vp_error_format(&err, "\x1b[2J%1000s", "");
	vp_error_prepend(&err, "%100s", "");
	assert_int_equal(strlen(err.message), sizeof(err.message) - 1);
	assert_memory_equal(err.message + 100, ": ?[2J", 6);
}

RUN_TESTS(cmocka_unit_test(context_goes_in_front_and_the_errno_behind),
	  cmocka_unit_test(a_failure_without_an_errno_is_still_negative),
	  cmocka_unit_test(a_message_is_cut_to_fit_and_cannot_drive_a_terminal))
