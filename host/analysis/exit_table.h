/* Adds up VM exits by what caused them, into the rows of exits.h. */
#pragma once

#include "host/analysis/exit_cause.h"
#include "host/analysis/exits.h"
#include "host/analysis/sites.h"
#include "host/analysis/vcpu_states.h"

/* A vCPU's last exit, until it enters the guest again. Zero-initialise it. */
struct vp_open_exit {
	struct vp_exit_tally *row; /* NULL while there is none */
	uint64_t since, ns[VP_VCPU_STATES];
	struct vp_exit_cause cause;
	bool to_vmm;
	bool is_polling;  /* it has halted, and has not left its CPU since */
	bool is_in_guest; /* an entry has come since */
};

struct vp_exit_table;

/* `recorded` and `gaps` are borrowed. The caller owns the result; vp_exit_table_free() accepts
 * NULL. */
struct vp_exit_table *vp_exit_table_new(const struct vp_recorded *recorded,
					const struct vp_gaps *gaps);
void vp_exit_table_free(struct vp_exit_table *table);
VP_DEFINE_FREEP(vp_exit_table)

/* Takes a vCPU's exit, after the periods that it ends. The exit is counted under `site`, or left
 * out if that is NULL. The site's texts are borrowed, and equal texts must be one pointer. */
void vp_exit_table_open(struct vp_exit_table *table, struct vp_open_exit *open,
			const struct vp_event *exit, const struct vp_site *site);
/* Takes any other event of the vCPU in the same way. An exit gets its time from the next entry. */
void vp_exit_table_feed(struct vp_exit_table *table, struct vp_open_exit *open,
			const struct vp_event *event);

/* Takes a vCPU's next period. */
static inline void vp_open_exit_add(struct vp_open_exit *open, enum vp_vcpu_state state,
				    struct vp_span span)
{
	open->ns[state] += vp_sub_sat(span.until, MAX(span.from, open->since));
	open->is_polling &= state == VP_VCPU_HOST;
}

/* Returns the rows, which the caller owns: real cost first and then halts, the costliest first. Of
 * very many rows, the cheapest are merged. They lack their VMs' names. The table must not be fed
 * afterwards. */
struct vp_exits *vp_exit_table_finish(struct vp_exit_table *table);
