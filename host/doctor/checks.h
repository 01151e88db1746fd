/* The checks of `doctor`. They add to an array from vp_results_new(). */
#pragma once

#include "host/counters/rollup.h"
#include "host/doctor/results.h"
#include "host/source/source.h"

/* Makes a short recording. */
void vp_check_host(GPtrArray *results);
/* Asks only the VMs that were chosen. Where qemu-ga cannot deploy, it hot-plugs a channel for a
 * moment to look for an installed agent, if the options allow that. */
void vp_check_guests(GPtrArray *vms, const struct vp_collect_options *options, GPtrArray *results);
/* Reads the VMs' counters, which touches no guest, and adds a warning for each suspect setting. */
void vp_check_settings(const GPtrArray *vms, GPtrArray *results);
/* Does the same for one VM whose counters have been read. */
void vp_check_settings_of(struct vp_rollup *rollup, uint32_t pid, const char *name,
			  GPtrArray *results);
