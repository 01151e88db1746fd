#include "guest-agent/patience.h"

#include "common/io.h"

#define AT_ONCE (10 * VP_SECOND)
#define SHARE_DIVISOR 2 /* of the time after that */
#define ACCOUNTS 251	/* users beyond these share */

/* The time at which a user will have earned back all that it has spent. */
static uint64_t even_at[ACCOUNTS];

bool vp_has_patience_for(uid_t user)
{
	return !user || even_at[user % ACCOUNTS] < vp_now() + AT_ONCE * SHARE_DIVISOR;
}

void vp_patience_spend(uid_t user, uint64_t ns)
{
	uint64_t *account = &even_at[user % ACCOUNTS], began = vp_now() - ns;
	if (user)
		*account = (*account > began ? *account : began) + ns * SHARE_DIVISOR;
}
