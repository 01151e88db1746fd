/* The VM exits of a recording, in rows by VM, reason and guest code. virt-perf-exits(1) describes
 * each field. profile/exits.h loads and saves the rows. */
#pragma once

#include "host/base/base.h"

/* What some exits cost, each from the exit to the next entry. */
struct vp_exit_cost {
	uint64_t count, to_vmm;
	uint64_t time_ns, handling_ns, waiting_ns, asleep_ns;
};

struct vp_exit_cause_row {
	const char *cause, *category; /* each may be NULL */
	struct vp_exit_cost cost;
};

/* The texts belong to the vp_exits. Each is NULL if it is unknown. */
struct vp_exit_row {
	uint32_t machine_pid;
	const char *vm, *reason, *function, *process;
	bool is_halt, in_kernel;
	bool by_profiler; /* the recording's own samples caused these exits */

	uint64_t count;
	uint64_t in_gaps;	   /* these have no time, because records were lost during them */
	struct vp_exit_cost timed; /* the exits whose entry was recorded */
	uint64_t mean_ns, p99_ns;
	GArray *causes; /* vp_exit_cause_row, the costliest first */
};

struct vp_exits {
	GPtrArray *rows; /* the costliest first, and all halts after the other exits */
	uint64_t lost_records;
	/* These say which parts of a cost the recording shows. Waiting comes with sleep. */
	bool has_handling, has_waiting, has_to_vmm;
	bool has_details; /* false for a table of 0.1.0, which has only counts and total times */

	GStringChunk *texts;
};

/* Returns a table without rows, which the caller frees; vp_exits_free() accepts NULL. */
struct vp_exits *vp_exits_new(void);
void vp_exits_free(struct vp_exits *exits);
VP_DEFINE_FREEP(vp_exits)

/* Returns a copy of `text` that lasts as long as the table, or NULL for NULL. */
const char *vp_exits_keep_text(struct vp_exits *exits, const char *text);
/* Appends a copy of `row` with its texts and without causes, and returns the copy. */
struct vp_exit_row *vp_exits_add(struct vp_exits *exits, const struct vp_exit_row *row);
/* Removes the rows for which `keeps` returns false. It may change the others. */
void vp_exits_retain(struct vp_exits *exits, bool (*keeps)(struct vp_exit_row *row, void *context),
		     void *context);
/* Returns the set of the pids that have rows, which the caller frees. `exits` may be NULL. */
GHashTable *vp_exits_pids(const struct vp_exits *exits);
