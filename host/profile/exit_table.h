/* VM exits, added up by what caused them. virt-perf-exits(1) gives the fields. */
#pragma once

#include "host/base/base.h"

/* The strings are borrowed, and compared by content. `function` and `process` may be NULL. */
struct vp_exit_key {
	const char *vm, *reason, *function, *process;
	uint32_t machine_pid;
	bool in_kernel;
};

struct vp_exit_table;
struct vp_exit_row;

struct vp_exit_table *vp_exit_table_new(void);
void vp_exit_table_free(struct vp_exit_table *table);
/* Counts one exit. Its time is known only at the next entry, if there is one. */
struct vp_exit_row *vp_exit_table_count(struct vp_exit_table *table, const struct vp_exit_key *key);
void vp_exit_row_add_time(struct vp_exit_row *row, uint64_t ns);
/* Real cost first, then halts; each by time. */
int vp_exit_table_save(const struct vp_exit_table *table, const char *directory,
		       struct vp_error *err);
