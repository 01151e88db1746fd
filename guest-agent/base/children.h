/* Starts the agent's confined children, and ends any child without leaving it defunct. The agent
 * has two kinds of confined child: the parser of a file, and the unwinder. */
#pragma once

#include "common/confine.h"

#include <sys/types.h>

/* Starts a child that confines itself, calls `run` with how->context, and exits. If `is_confined`
 * is false, `run` may report that, and must parse nothing. Returns the child's pid, or -1. */
pid_t vp_child_start(const struct vp_confinement *how,
		     void (*run)(void *context, bool is_confined));
/* Kills a child that has not been reaped, and reaps it as soon as it is gone. This does not wait,
 * since a child can be stuck in a filesystem. */
void vp_child_end(pid_t pid);
