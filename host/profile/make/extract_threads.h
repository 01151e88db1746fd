/* Writes the recording from which the reports take an extracted VM's times and exits. */
#pragma once

#include "host/analysis/accounting.h"

/* Writes what the threads of the selected VMs did into a profile directory. `profile` has been read
 * to its end, and `accounting` is what that gave. */
int vp_extract_threads(const struct vp_reader *profile, const struct vp_accounting *accounting,
		       const struct vp_selection *selection, const char *directory, bool compress,
		       struct vp_error *err);
/* Returns false if perf's filter has left out one of the selected vCPUs. The filter names other
 * VMs' threads and cannot be kept, so no exit is kept in that case, and the number of exits stays
 * unknown. */
bool vp_extract_has_all_exits(const struct vp_reader *profile,
			      const struct vp_accounting *accounting,
			      const struct vp_selection *selection);
/* Returns whether a feature of a header reveals nothing of the host's or a neighbour's work. */
bool vp_feature_is_harmless(unsigned feature);
