/* Ends the agent's child processes without leaving any of them defunct. */
#pragma once

#include <sys/types.h>

/* Kills a child that has not been reaped, and reaps it as soon as it is gone. This does not wait,
 * since a child can be stuck in a filesystem. */
void vp_child_end(pid_t pid);
