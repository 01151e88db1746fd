/* Writes the part of a profile that a VM's owner may see: what ran inside that VM. */
#pragma once

#include "host/analysis/selection.h"

/* Writes a profile directory with the guest samples, times and exits of the selected VMs, and with
 * nothing of other VMs or of the host's own code. It refuses a word that may stand for several VMs.
 * `*samples` becomes the number of guest samples. */
int vp_profile_extract(struct vp_selection *selection, const char *output, bool compress,
		       uint64_t *samples, struct vp_error *err);
