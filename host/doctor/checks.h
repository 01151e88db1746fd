/* The checks of `doctor`. They add to an array of findings. */
#pragma once

#include "host/doctor/findings.h"

/* Makes a short recording. */
void vp_check_host(json_object *findings);
/* Asks only the VMs that were chosen, and changes none. */
void vp_check_guests(GPtrArray *vms, uint64_t timeout, json_object *findings);
