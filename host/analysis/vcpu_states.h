/* Cuts each thread's time into periods of one state.
 *
 * A vCPU is in the guest from kvm_entry to kvm_exit, and otherwise on the host while it has a CPU.
 * It waits from a preemption or a wake-up until it gets a CPU again, and sleeps from any other
 * switch until its wake-up. Every thread is followed, since only the end of a recording shows which
 * ones are vCPUs.
 *
 * An event shows the state before it as well as the one after: an exit ends time in the guest
 * whether or not the entry was recorded. So a thread's first period starts at time 0, and the
 * consumer cuts all periods to its window. Without exits, all time on a CPU is the host's. Without
 * wake-ups, the wait that follows one counts as sleep. Where only some CPUs were recorded, a thread
 * that has left one may run on another, so that time is unknown.
 *
 * A waiting thread is on one CPU's run queue, and waits behind whoever runs there. A switch does
 * not visit the waiters, of which a crowded host has hundreds. Each CPU logs its turns instead, and
 * a wait is reported once, with the part of the log that it covers. */
#pragma once

#include "host/events/stream.h"

enum vp_vcpu_state {
	VP_VCPU_GUEST,
	VP_VCPU_HOST,
	VP_VCPU_WAITING,
	VP_VCPU_ASLEEP,
	VP_VCPU_UNKNOWN, /* records are missing */
	VP_VCPU_STATES
};

/* These keys stand for no thread in a turn. */
enum {
	VP_KEY_UNKNOWN,
	VP_KEY_IDLE,
	VP_FIRST_KEY
};

/* The thread with that key had a CPU from the end of the turn before. */
struct vp_turn {
	uint64_t until;
	uint32_t key;
};

/* The state of one tid. */
struct vp_thread_state {
	uint32_t tid;
	/* These two are the caller's. */
	uint32_t key;
	void *owner;

	/* The rest belongs to vcpu_states.c. */
	enum vp_vcpu_state state;
	bool is_preempted;
	uint64_t since;
	struct vp_run_queue *queue; /* while it waits */
	guint place, first_turn;    /* among that queue's waiters, and in its log */
};

struct vp_state_period {
	struct vp_thread_state *thread;
	struct vp_span span;
	enum vp_vcpu_state state;

	/* A wait went by behind these turns, and after them behind `last_key`. */
	const struct vp_turn *turns;
	size_t turn_count;
	uint32_t last_key;
	bool is_preempted; /* the wait began with a preemption, and not with a wake-up */
};

/* A context switch, as one of its two threads recorded it. */
struct vp_host_switch {
	uint64_t time;
	uint32_t cpu, tid, other_tid; /* as in vp_event */
	bool is_out, is_preempted;
};

struct vp_vcpu_states_setup {
	const struct vp_recorded *recorded;
	const struct vp_gaps *gaps;
	/* Sets the key and the owner of a thread that is met for the first time. */
	void (*adopt)(struct vp_thread_state *thread, void *context);
	void (*visit)(const struct vp_state_period *period, void *context);
	void *context;
};

struct vp_vcpu_states;

/* The setup is copied, and what it points to is borrowed. The caller owns the result;
 * vp_vcpu_states_free() accepts NULL. */
struct vp_vcpu_states *vp_vcpu_states_new(const struct vp_vcpu_states_setup *setup);
void vp_vcpu_states_free(struct vp_vcpu_states *states);
VP_DEFINE_FREEP(vp_vcpu_states)

/* Returns the state of a tid, which is added if it is new. Returns NULL for the idle task and for
 * VP_NO_TID. */
struct vp_thread_state *vp_vcpu_states_thread(struct vp_vcpu_states *states, uint32_t tid);
/* These take the next switch, or another event of `thread`, which may be NULL. They visit the
 * periods that it ends. Events must come in the order of time. */
void vp_vcpu_states_switch(struct vp_vcpu_states *states, const struct vp_host_switch *sw);
void vp_vcpu_states_feed(struct vp_vcpu_states *states, struct vp_thread_state *thread,
			 const struct vp_event *event);
/* These visit one thread's time up to `time`, and every thread's. */
void vp_vcpu_states_flush_thread(struct vp_vcpu_states *states, struct vp_thread_state *thread,
				 uint64_t time);
void vp_vcpu_states_flush(struct vp_vcpu_states *states, uint64_t time);
