/* Divides the time that vCPUs had a CPU between the guest's work, its idle loop and the host.
 *
 * This is the one place that decides it. It goes by the best evidence that there is: a trace of all
 * exits and entries, else the samples, else the scheduler's ticks. */
#pragma once

#include "host/analysis/vm_times.h"

/* Divides a VM's time. Where its samples cannot see the host's part, their times are corrected to
 * agree. */
void vp_guest_time_divide(struct vp_times *times, struct vp_vm_times *vm);
