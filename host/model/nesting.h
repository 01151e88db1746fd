/* When a guest may have run a guest of its own, whose addresses mean nothing to its symbols.
 *
 * The host's perf cannot distinguish a sample of a nested guest from one of the guest that runs it.
 * Two other sources help. KVM counts a VM's entries into nested guests, which says when, but not on
 * which vCPU. The agent lists the processes that have made a VM, which says in which threads. */
#pragma once

#include "host/base/base.h"

/* What KVM's counters showed for a time. */
struct vp_nested_runs {
	struct vp_span times;
	bool has_run;	   /* a nested guest, in that time */
	bool has_ever_run; /* since the VM began */
};

/* Which samples of a time may be of a nested guest. */
struct vp_nested_samples {
	bool are_possible;
	/* With NULL, all of them. Otherwise those in these processes, as sorted uint32_t. */
	const GArray *vmms;
};

struct vp_nesting;

/* The caller owns the result. */
struct vp_nesting *vp_nesting_new(void);
void vp_nesting_free(struct vp_nesting *n);

/* Takes a reading of KVM's counters. Times that an earlier reading has covered stay as they are. */
void vp_nesting_add_runs(struct vp_nesting *n, const struct vp_nested_runs *runs);
/* Takes the agent's list of pids, which holds from that time on give or take `error`. It takes over
 * `pids`. NULL says that the agent has gone. */
void vp_nesting_set_vmms(struct vp_nesting *n, uint64_t from, uint64_t error, GArray *pids,
			 bool is_complete);
/* Frees what no query from `before` on needs. */
void vp_nesting_prune(struct vp_nesting *n, uint64_t before);

/* Returns which samples of a time may be nested, and narrows `*same` to the times with that answer.
 * The answer lasts until the model changes. */
struct vp_nested_samples vp_nesting_at(const struct vp_nesting *n, uint64_t time,
				       struct vp_span *same);
/* Returns whether `vmms` of such an answer has that pid or tid. */
bool vp_nested_samples_include(const struct vp_nested_samples *samples, uint32_t id);
