/* How much of the agent's time the processes and files of one user may take. Root has no limit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

bool vp_has_patience_for(uid_t user);
void vp_patience_spend(uid_t user, uint64_t ns);
