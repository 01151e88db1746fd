/* What became of each VM's samples. */
#pragma once

#include "host/guest/guest.h"

enum vp_outcome {
	VP_NAMED,
	VP_UNNAMED_NO_KERNEL,
	VP_UNNAMED_NO_BOOT,
	VP_UNNAMED_NO_REGION,
	VP_UNNAMED_NO_TASKS,
	VP_UNNAMED_NOT_FOLLOWED,
	VP_UNNAMED_TOO_CLOSE,
	VP_UNNAMED_NO_MAP,
	VP_UNNAMED_NO_SYMBOLS,
	VP_UNNAMED_NO_FUNCTION,
	VP_OUTCOMES,
};

struct vp_vm_tally {
	const struct vp_guest *guest;
	uint64_t samples[2][VP_OUTCOMES]; /* user, kernel */
	uint64_t kernel_without_task, stacks;
};

struct vp_tally {
	GPtrArray *vms;
	uint64_t injected_before; /* guest samples that already had a machine */
};

struct vp_tally *vp_tally_new(void);
void vp_tally_free(struct vp_tally *tally);
VP_DEFINE_FREEP(vp_tally)
struct vp_vm_tally *vp_tally_add(struct vp_tally *tally, const struct vp_guest *guest);
/* Tells the user, on stderr. `remedy` is for a VM that nothing at all is known about. */
void vp_tally_report(const struct vp_tally *tally, const struct vp_guests *guests,
		     const char *input, const char *remedy);
/* How a guest was reached, its clock's error bound, and what its agent cost and dropped. */
void vp_guest_report(const struct vp_guest *guest);
