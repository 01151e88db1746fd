/* Cuts each vCPU thread's time into intervals of one state.
 *
 * A vCPU is in the guest from kvm_entry to kvm_exit, and otherwise on the host while it has a CPU.
 * It waits from a preemption or a wake-up until it gets a CPU again, and sleeps from any other
 * switch until its wake-up.
 *
 * An event tells the state before it as well as the one after: an exit ends time in the guest
 * whether or not the entry was recorded. So a thread's first interval starts at time 0, and the
 * consumer cuts all intervals to its window. Without exits, all time on a CPU is the host's.
 * Without wake-ups, the wait that follows one counts as sleep. Where only some CPUs
 * were recorded, a thread that has left one may run on another, so that time is unknown. */
#pragma once

#include "host/events/host_events.h"

enum vp_vcpu_state {
	VP_VCPU_GUEST,
	VP_VCPU_HOST,
	VP_VCPU_WAITING,
	VP_VCPU_ASLEEP,
	VP_VCPU_UNKNOWN, /* records are missing */
	VP_VCPU_STATES
};

struct vp_interval {
	struct vp_span span;
	enum vp_vcpu_state state;
	uint32_t behind;   /* the thread that had a waiting vCPU's CPU; 0 is idle, or VP_NO_TID */
	bool is_preempted; /* the wait began with a preemption, and not with a wake-up */
	void *vcpu;	   /* as it was given */
};

struct vp_vcpu_states;
typedef void (*vp_interval_fn)(const struct vp_interval *interval, void *context);

/* `recorded` and `gaps` are borrowed. The caller owns the result; vp_vcpu_states_free() accepts
 * NULL. */
struct vp_vcpu_states *vp_vcpu_states_new(const struct vp_recorded *recorded,
					  const struct vp_gaps *gaps, vp_interval_fn visit,
					  void *context);
void vp_vcpu_states_free(struct vp_vcpu_states *states);
VP_DEFINE_FREEP(vp_vcpu_states)

/* Starts to follow a thread. `vcpu` is the caller's, and comes back in its intervals. */
void vp_vcpu_states_add(struct vp_vcpu_states *states, uint32_t tid, void *vcpu);
/* Returns what was given for a thread, or NULL if it is not followed. */
void *vp_vcpu_states_find(const struct vp_vcpu_states *states, uint32_t tid);
/* Takes the next event, and visits the intervals that it ends. */
void vp_vcpu_states_feed(struct vp_vcpu_states *states, const struct vp_host_event *event);
/* Visits every thread's time up to `time`. */
void vp_vcpu_states_flush(struct vp_vcpu_states *states, uint64_t time);
