/* One interval of `top` or `monitor`: its events, put through the same analysis as a profile's.
 *
 * The figures come from counters and from samples without names, so they wait for no guest. Names
 * come later, and an interval's stacks can be made again whenever more is known. */
#pragma once

#include "host/analysis/stack_tree.h"
#include "host/analysis/vm_times.h"
#include "host/model/model.h"

struct vp_interval {
	struct vp_span span;
	uint64_t real_until; /* its end in real time */
	struct vp_times *times;

	/* This belongs to interval.c. It is NULL unless stacks are wanted. */
	struct vp_event_list *samples;
};

/* Both accept NULL. */
struct vp_interval *vp_interval_ref(struct vp_interval *interval);
void vp_interval_unref(struct vp_interval *interval);

/* What cuts one stream into intervals. */
struct vp_intervals;

/* Subscribes to a live stream, which is borrowed. The first interval begins at `time`. Without
 * `gives_stacks` no interval keeps its samples. The caller owns the result, and frees it after the
 * stream's last delivery; vp_intervals_free() accepts NULL. */
struct vp_intervals *vp_intervals_new(struct vp_event_stream *stream, uint64_t time,
				      bool gives_stacks);
void vp_intervals_free(struct vp_intervals *intervals);

/* Ends the present interval at that time. Its events may still come, and later ones belong to the
 * next interval. */
void vp_intervals_close(struct vp_intervals *intervals, uint64_t time);
/* Has the stream deliver what it holds of the closed interval, and analyses that. `guests` has the
 * vp_guest of each VM that ran in it, and `counters` the readings at both its ends. `real_until` is
 * its end in real time. On success the caller has a reference to `*out`. */
int vp_intervals_finish(struct vp_intervals *intervals, const GPtrArray *guests,
			struct vp_counters *counters, uint64_t real_until, struct vp_interval **out,
			struct vp_error *err);
/* Returns the stacks of the VM with that pid, or with 0 of all VMs and the host, by the names that
 * are known now. The stream must not have been pruned past the interval. The caller owns the tree.
 */
struct vp_stack_tree *vp_intervals_stacks(const struct vp_intervals *intervals,
					  const struct vp_interval *interval, uint32_t pid);
