/* Computes when, on the host's clock, a vCPU's TSC had a value.
 *
 * KVM says how each vCPU's TSC follows from the host's. So however late an agent's reading arrives,
 * the ticks since then give its age exactly. That holds only if the vCPU's offset and ratio have
 * not changed meanwhile, as they do at a resume, a reset or a migration. A reading is therefore
 * used only if it falls after the time at which their present values were first seen. */
#pragma once

#include "common/messages.h"
#include "host/base/base.h"

struct vp_clock_pair {
	uint64_t guest_time, host_time, error;
};

struct vp_tsc_clock;

/* Returns true if the host's kernel holds its TSC to be steady, and the same on all CPUs. */
bool vp_tsc_is_stable(void);

/* Begins to watch the VM in that directory of KVM's debugfs. Returns NULL if that is NULL or there
 * is no TSC. The caller owns the result; vp_tsc_clock_free() accepts NULL. */
struct vp_tsc_clock *vp_tsc_clock_new(const char *kvm_directory);
void vp_tsc_clock_free(struct vp_tsc_clock *clock);
VP_DEFINE_FREEP(vp_tsc_clock)

/* Pairs the guest's time in a reading with the host's. Returns false if that cannot be done. */
bool vp_tsc_clock_pair(struct vp_tsc_clock *clock, const struct vp_tsc_reading *reading,
		       struct vp_clock_pair *out);
