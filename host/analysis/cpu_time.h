/* Gives CPU times to samples of cycles.
 *
 * Cycles stop while a CPU idles, and their speed varies, so neither their number nor the frequency
 * of their samples is a time. The scheduler's counts are: they give the time of each VM, and from
 * that or from the host's idle time follows the mean speed for everything else. */
#pragma once

#include "host/analysis/accounting.h"

/* Fills in the times of a recording of cycles, and sets `has_time`, if the threads and VMs have the
 * scheduler's counts. `busy_ns` is the time in which the host's CPUs did not idle. */
void vp_cpu_time_calibrate(struct vp_accounting *accounting, struct vp_figure busy_ns);
/* Returns the nanoseconds that one count of a sample's period stands for, in a VM's guest or on the
 * host. `vm` is NULL for the rest of the host. It is 0 if the recording has no times. The
 * VM's `hidden_host_ns` stay with the guest's samples. */
double vp_ns_a_count(const struct vp_accounting *accounting, const struct vp_vm_account *vm,
		     bool in_guest);
