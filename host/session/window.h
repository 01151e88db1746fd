/* One interval of a watch: its records, and what the analysis of a profile makes of them.
 *
 * Its figures come from counters and raw samples, so they wait for no guest. Names come later, and
 * a window's stacks can be made again whenever more is known. */
#pragma once

#include "host/analysis/stack_tree.h"
#include "host/analysis/vm_times.h"
#include "host/events/host_tasks.h"
#include "host/events/sampler.h"
#include "host/session/fleet.h"

struct vp_window {
	struct vp_span span;
	uint64_t real_until; /* its end in real time */
	struct vp_times *times;

	/* The rest belongs to window.c. */
	struct vp_buffer records;
	struct vp_event_list *samples;
	GArray *unseen; /* the guests' user samples whose files have not been asked for */
};

/* What makes the windows of one sampler, one after the other. */
struct vp_windows;

/* The arguments are borrowed. Without `names_host` no window gives stacks. The caller owns the
 * result; vp_windows_free() accepts NULL. */
struct vp_windows *vp_windows_new(const struct vp_sampler *sampler, struct vp_fleet *fleet,
				  bool names_host);
void vp_windows_free(struct vp_windows *w);
/* Makes the window of a span between two fast readings of the counters. It takes its records out of `records`,
 * and leaves the later ones there. On success the caller has a reference to `*out`. */
int vp_windows_next(struct vp_windows *w, struct vp_buffer *records, struct vp_span span,
		    struct vp_counters *series, struct vp_window **out, struct vp_error *err);
/* Appends what it takes to read the records that come after those in `later`. */
void vp_windows_put_state(const struct vp_windows *w, struct vp_cursor later,
			  struct vp_buffer *out);
/* Asks for the files that a window's samples have hit, as far as the guests have told that. */
void vp_windows_want_files(struct vp_windows *w, struct vp_window *window);
/* Returns the stacks of the VM with that pid, or with 0 of all and the host. Nothing before
 * `needed_from` will be asked about again. The caller owns the tree. */
struct vp_stack_tree *vp_windows_stacks(struct vp_windows *w, const struct vp_window *window,
					uint32_t pid, uint64_t needed_from);

/* Both accept NULL. */
struct vp_window *vp_window_ref(struct vp_window *window);
void vp_window_unref(struct vp_window *window);
