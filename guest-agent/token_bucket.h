/* Bounds how much of the agent's time the processes and files of one user may take: ten seconds
 * at once, and half of the time after that. Root has no limit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns true if the user has time left at `now`. */
bool vp_token_bucket_allows(uid_t user, uint64_t now);
/* Charges the user with the time from `began` to `now`. */
void vp_token_bucket_charge(uid_t user, uint64_t began, uint64_t now);
