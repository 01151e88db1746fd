/* Keeps an old recording from being named after a VM that has since got the recorded pid. */
#pragma once

#include "host/vm/vm.h"

/* Refuses each of `vms` that cannot be in a recording from `host` that had begun by the real time
 * `begun_by`. Such a VM becomes a bystander unless the user chose it. An empty host and a time of 0
 * are unknown. */
void vp_vms_refuse_unrecorded(const GPtrArray *vms, const char *host, uint64_t begun_by);
