/* What the cmocka tests share. */
#pragma once

#include "host/base/base.h"

#include <setjmp.h>
#include <stdarg.h>
/* cmocka.h needs the above. */
#include <cmocka.h>

/* cmocka 2 takes the name of a source's operation, and has another for an assertion. */
#undef stop
#ifdef assert_uint_in_range
#undef assert_in_range
#define assert_in_range assert_uint_in_range
#endif

#define SEED 20240229

/* An argument runs only the test of that name. */
#define RUN_TESTS(...)                                             \
	int main(int argc, char **argv)                            \
	{                                                          \
		const struct CMUnitTest tests[] = { __VA_ARGS__ }; \
		cmocka_set_test_filter(argc > 1 ? argv[1] : NULL); \
		return cmocka_run_group_tests(tests, NULL, NULL);  \
	}

static inline void put_random(GRand *random, size_t len, int alphabet, struct vp_buffer *out)
{
	while (len--)
		vp_buffer_u8(out, (uint64_t)g_rand_int_range(random, 0, alphabet));
}
