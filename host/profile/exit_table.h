/* VM exits, added up by what caused them. virt-perf-exits(1) gives the fields. */
#pragma once

#include "host/base/base.h"

/* The strings are borrowed, and compared by content. `function` and `process` may be NULL. */
struct vp_exit_key {
	const char *vm, *reason, *function, *process;
	uint32_t machine_pid;
	bool in_kernel;
	bool by_profiler; /* the exit is for the NMI of one of the recording's own samples */
};

struct vp_exit_table;
struct vp_exit_row;

/* Returns an empty table, which the caller frees. */
struct vp_exit_table *vp_exit_table_new(void);
/* Frees the table and its rows. */
void vp_exit_table_free(struct vp_exit_table *table);
/* Counts one exit, and returns its row. Its time is known only at the next entry. */
struct vp_exit_row *vp_exit_table_count(struct vp_exit_table *table, const struct vp_exit_key *key);
/* Adds the time of an exit that was counted in this row. */
void vp_exit_row_add_time(struct vp_exit_row *row, uint64_t ns);
/* Notes instead that the exit has no time, because its entry may be among lost records. */
void vp_exit_row_add_gap(struct vp_exit_row *row);
/* Notes how many records the whole recording lost. */
void vp_exit_table_set_lost(struct vp_exit_table *table, uint64_t records);
/* Writes the table into a profile directory: real cost first, then halts, each by time. */
int vp_exit_table_save(const struct vp_exit_table *table, const char *directory,
		       struct vp_error *err);
