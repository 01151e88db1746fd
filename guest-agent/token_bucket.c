#include "guest-agent/token_bucket.h"

#include "common/io.h"

#define BURST (10 * VP_SECOND)
#define REFILL_FACTOR 2 /* a second that was spent takes this many to earn back */
#define BUCKETS 251	/* users beyond these share */

/* The time at which each bucket will be full again. */
static uint64_t full_at[BUCKETS];

bool vp_token_bucket_allows(uid_t user, uint64_t now)
{
	return !user || full_at[user % BUCKETS] < now + BURST * REFILL_FACTOR;
}

void vp_token_bucket_charge(uid_t user, uint64_t began, uint64_t now)
{
	uint64_t *bucket = &full_at[user % BUCKETS];
	if (user)
		*bucket = (*bucket > began ? *bucket : began) + (now - began) * REFILL_FACTOR;
}
