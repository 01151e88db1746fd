/* What a reading command is asked to read: a profile, some of its VMs, and some of its time. */
#pragma once

#include "host/analysis/vm_names.h"

/* All zero, with a profile, it selects everything. */
struct vp_selection {
	/* The options as they were given. The selection owns them. */
	char *profile;
	char **vms;
	char *time;

	GArray *spans; /* vp_span, sorted and apart; NULL for all of the time */

	/* The rest belongs to selection.c. */
	GArray *shares;
	GHashTable *pids; /* that are chosen; NULL for all */
};

/* Returns a selection of one span of time, which the caller clears. */
struct vp_selection vp_selection_of_span(struct vp_span span);
/* Frees what the selection holds. */
void vp_selection_clear(struct vp_selection *s);
/* Reads `time`, which has the syntax of perf's --time. Fails only for bad syntax. */
int vp_selection_parse(struct vp_selection *s, struct vp_error *err);
/* Returns whether `time` is in percentages that have yet to become `spans`. */
bool vp_selection_needs_extent(const struct vp_selection *s);
/* Turns them into `spans`, by the times of the recording's first and last sample. */
void vp_selection_set_extent(struct vp_selection *s, uint64_t first, uint64_t last);

/* Returns whether that time is selected. As in perf, a record without a time always is. */
static inline bool vp_selection_has_time(const struct vp_selection *s, uint64_t time)
{
	if (!s->spans || !time)
		return true;
	size_t begun = vp_upper_bound(s->spans->data, s->spans->len, sizeof(struct vp_span), time);
	return begun && time < g_array_index(s->spans, struct vp_span, begun - 1).until;
}

/* Returns how many nanoseconds of `span` are selected. */
static inline uint64_t vp_selection_overlap(const struct vp_selection *s, struct vp_span span)
{
	uint64_t total = s->spans ? 0 : vp_sub_sat(span.until, span.from);
	for (guint i = 0; s->spans && i < s->spans->len; i++) {
		struct vp_span both = g_array_index(s->spans, struct vp_span, i);
		vp_span_narrow(&both, span);
		total += vp_sub_sat(both.until, both.from);
	}
	return total;
}

/* Finds the processes that `vms` stand for, and fails if one of its words stands for none. */
int vp_selection_choose_vms(struct vp_selection *s, const struct vp_vm_names *names,
			    struct vp_error *err);
/* Adds a process to the chosen ones. Until one is chosen, all are selected. */
void vp_selection_choose_pid(struct vp_selection *s, uint32_t pid);
/* Returns whether the process of a VM is selected. The pid 0 is the rest of the host. */
bool vp_selection_has_pid(const struct vp_selection *s, uint32_t pid);
