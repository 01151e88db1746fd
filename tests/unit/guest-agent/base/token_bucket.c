#include "guest-agent/base/token_bucket.h"

#include "common/io.h"
#include "tests/unit/unit.h"

/* Works whenever it may, for 100 s, and returns for how many of them. */
static unsigned seconds_granted(struct vp_token_buckets *buckets, uid_t user)
{
	unsigned granted = 0;
	for (uint64_t now = VP_SECOND; now <= 100 * VP_SECOND; now += VP_SECOND) {
		if (!vp_token_bucket_allows(buckets, user, now))
			continue;
		vp_token_bucket_charge(buckets, user, now, now + VP_SECOND);
		granted++;
	}
	return granted;
}

static void each_user_gets_ten_seconds_and_half_of_the_time_and_root_all(void **state)
{
	struct vp_token_buckets buckets = { 0 };
	assert_int_equal(seconds_granted(&buckets, 1000), 60);
	assert_int_equal(seconds_granted(&buckets, 1001), 60);
	assert_int_equal(seconds_granted(&buckets, 0), 100);
}

RUN_TESTS(cmocka_unit_test(each_user_gets_ten_seconds_and_half_of_the_time_and_root_all))
