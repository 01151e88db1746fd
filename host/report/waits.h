/* How long vCPUs were runnable but kept off the CPU, and by whom, from context switches. */
#pragma once

#include "host/analysis/accounting.h"

/* Reads the profile again, and adds the waits to the accounting's VMs. Time in gaps is left out. */
int vp_waits_add(const struct vp_reader *reader, struct vp_accounting *accounting,
		 struct vp_error *err);
