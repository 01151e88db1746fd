/* Divides the time that vCPUs had a CPU between the guest's work, its idle loop and the host. */
#pragma once

#include "host/analysis/vm_times.h"

/* Divides a VM's time, which without a trace of its exits all stands under the host so far. Where
 * its samples cannot see the host's part, their times are corrected too. */
void vp_guest_time_divide(struct vp_times *times, struct vp_vm_times *vm);
