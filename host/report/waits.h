/* How long vCPUs were runnable but kept off the CPU, and by whom, from context switches. */
#pragma once

#include "host/report/census.h"

/* Reads the profile again, and adds to the census's VMs. */
int vp_waits_add(const struct vp_reader *reader, struct vp_census *census, struct vp_error *err);
