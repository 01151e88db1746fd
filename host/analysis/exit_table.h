/* VM exits, added up by what caused them. virt-perf-exits(1) gives the fields. */
#pragma once

#include "host/analysis/exit_cause.h"
#include "host/analysis/exits.h"
#include "host/analysis/vcpu_states.h"

/* The strings are borrowed, and compared by content. `function` and `process` may be NULL. */
struct vp_exit_key {
	const char *vm, *reason, *function, *process;
	uint32_t machine_pid;
	bool in_kernel;
	bool by_profiler; /* one of the recording's own samples has caused the exit */
};

/* A vCPU's last exit, until it enters the guest again. Zero-initialise it. */
struct vp_open_exit {
	struct vp_exit_tally *row; /* NULL while there is none */
	uint64_t since, ns[VP_VCPU_STATES];
	struct vp_exit_cause cause;
	bool to_vmm;
	bool is_in_guest; /* an entry has come since */
};

struct vp_exit_table;

/* `recorded` and `gaps` are borrowed. The caller owns the result; vp_exit_table_free() accepts
 * NULL. */
struct vp_exit_table *vp_exit_table_new(const struct vp_recorded *recorded,
					const struct vp_gaps *gaps);
void vp_exit_table_free(struct vp_exit_table *table);
VP_DEFINE_FREEP(vp_exit_table)

/* Takes a vCPU's next tracepoint, after the intervals that it ends. An exit is counted under `key`,
 * or left out if that is NULL. Its time is known only at the next entry. */
void vp_exit_table_feed(struct vp_exit_table *table, struct vp_open_exit *open,
			const struct vp_host_event *event, const struct vp_exit_key *key);
/* Takes a vCPU's next interval. */
void vp_open_exit_add(struct vp_open_exit *open, const struct vp_interval *interval);
/* Returns the rows, which the caller owns: real cost first and then halts, the costliest first. Of
 * very many rows, the cheapest are merged. The table must not be fed afterwards. */
struct vp_exits *vp_exit_table_finish(struct vp_exit_table *table);
