/* Bounds how much of the agent's time the processes or the files of one user may take: ten seconds
 * at once, and half of the time after that. Root has no limit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A bucket for each user; a few share one. Zero-initialise it. */
struct vp_token_buckets {
	uint64_t full_at[251];
};

/* Returns true if the user has time left at `now`. */
bool vp_token_bucket_allows(const struct vp_token_buckets *buckets, uid_t user, uint64_t now);
/* Charges the user with the time from `began` to `now`. */
void vp_token_bucket_charge(struct vp_token_buckets *buckets, uid_t user, uint64_t began,
			    uint64_t now);
