/* The checks of `doctor`. They add to an array of findings. */
#pragma once

#include "host/doctor/findings.h"
#include "host/source/source.h"

/* Makes a short recording. */
void vp_check_host(json_object *findings);
/* Asks only the VMs that were chosen. Where qemu-ga cannot deploy, it hot-plugs a channel for a
 * moment to look for an installed agent, if the options allow that. */
void vp_check_guests(GPtrArray *vms, const struct vp_collect_options *options,
		     json_object *findings);
