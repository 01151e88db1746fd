/* Reports to the user how many of each VM's samples have names, and why the others have none. */
#pragma once

#include "host/resolve/stats.h"

/* Says how a guest was accessed, its clock's error bound, what its agent cost, and its problems. */
void vp_say_guest(const struct vp_guest *guest);
/* Says that and the figures for every VM. `remedy` is for a VM that nothing at all is known about.
 * With NULL, nothing is said of such a VM, since it was not asked for. */
void vp_say_naming(struct vp_stats *stats, const struct vp_model *model, const char *input,
		   const char *output, const char *remedy);
/* Lists the VMs that have samples and no names at all: those chosen among `vms`, or with NULL any.
 * Returns NULL if there are none, and otherwise a text that the caller frees. */
char *vp_chosen_without_names(struct vp_stats *stats, const struct vp_model *model,
			      const GPtrArray *vms);

#define VP_STRICT_OPTION(place) \
	VP_FLAG("strict", 0, place, "Fail if a chosen VM has samples and no names")
/* Returns the error of --strict for such a list. */
int vp_strict_error(const char *unnamed, struct vp_error *err);
