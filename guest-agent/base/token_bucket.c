#include "guest-agent/base/token_bucket.h"

#include "common/cleanup.h"
#include "common/io.h"

#define BURST (10 * VP_SECOND)
#define REFILL_FACTOR 2 /* a second that was spent takes this many to earn back */

bool vp_token_bucket_allows(const struct vp_token_buckets *buckets, uid_t user, uint64_t now)
{
	return !user ||
	       buckets->full_at[user % VP_COUNT(buckets->full_at)] < now + BURST * REFILL_FACTOR;
}

void vp_token_bucket_charge(struct vp_token_buckets *buckets, uid_t user, uint64_t began,
			    uint64_t now)
{
	uint64_t *bucket = &buckets->full_at[user % VP_COUNT(buckets->full_at)];
	if (user)
		*bucket = (*bucket > began ? *bucket : began) + (now - began) * REFILL_FACTOR;
}
