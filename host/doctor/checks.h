/* The checks of `doctor`. They add to an array of results. */
#pragma once

#include "host/counters/rollup.h"
#include "host/doctor/results.h"
#include "host/source/source.h"

/* Makes a short recording. */
void vp_check_host(json_object *results);
/* Asks only the VMs that were chosen. Where qemu-ga cannot deploy, it hot-plugs a channel for a
 * moment to look for an installed agent, if the options allow that. */
void vp_check_guests(GPtrArray *vms, const struct vp_collect_options *options,
		     json_object *results);
/* Reads the VMs' counters, which touches no guest, and adds a warning for each doubtful setting. */
void vp_check_settings(const GPtrArray *vms, json_object *results);
/* Does the same for one VM whose counters have been read. */
void vp_check_settings_of(struct vp_rollup *rollup, uint32_t pid, const char *name,
			  json_object *results);
