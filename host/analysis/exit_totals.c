#include "host/analysis/exit_totals.h"

static int compare_groups(const struct vp_exit_total *a, const struct vp_exit_total *b)
{
	int order = vp_compare(a->machine_pid, b->machine_pid);
	order = order ? order : g_strcmp0(a->reason, b->reason);
	order = order ? order : g_strcmp0(a->process, b->process);
	order = order ? order : g_strcmp0(a->function, b->function);
	order = order ? order : g_strcmp0(a->cause, b->cause);
	order = order ? order : g_strcmp0(a->category, b->category);
	order = order ? order : a->by_profiler - b->by_profiler;
	return order ? order : a->in_kernel - b->in_kernel;
}

static int by_group(const void *a, const void *b)
{
	return compare_groups(a, b);
}

static int by_cost(const void *left, const void *right)
{
	const struct vp_exit_total *a = *(struct vp_exit_total *const *)left,
				   *b = *(struct vp_exit_total *const *)right;
	int order = vp_compare(b->handling_ns, a->handling_ns);
	order = order ? order : vp_compare(b->count, a->count);
	return order ? order : compare_groups(a, b);
}

static struct vp_exit_total group_of(const struct vp_exits *exits, const struct vp_exit_row *row,
				     const struct vp_exit_cause_row *part, unsigned grouping)
{
	return (struct vp_exit_total){
		.machine_pid = row->machine_pid,
		.vm = row->vm,
		.reason = grouping & VP_BY_REASON ? row->reason : NULL,
		.process = grouping & VP_BY_PROCESS ? row->process : NULL,
		.function = grouping & VP_BY_FUNCTION ? row->function : NULL,
		.cause = grouping & VP_BY_CAUSE ? part->cause : NULL,
		.category = grouping & VP_BY_CATEGORY ? part->category : NULL,
		.in_kernel = grouping & VP_BY_FUNCTION && row->in_kernel,
		.by_profiler = grouping & VP_BY_REASON && row->by_profiler,
		.has_states = exits->has_handling,
		.has_waiting = exits->has_waiting,
		.has_to_vmm = exits->has_to_vmm,
	};
}

static void add_cost(GTree *groups, GPtrArray *totals, struct vp_exit_total group,
		     const struct vp_exit_cost *cost)
{
	struct vp_exit_total *total = g_tree_lookup(groups, &group);
	if (!total) {
		total = g_memdup2(&group, sizeof(group));
		g_tree_insert(groups, total, total);
		g_ptr_array_add(totals, total);
	}
	total->count += cost->count;
	total->to_vmm += group.has_to_vmm ? cost->to_vmm : 0;
	total->time_ns += cost->time_ns;
	total->handling_ns += group.has_states ? cost->handling_ns : cost->time_ns;
	total->waiting_ns += group.has_waiting ? cost->waiting_ns : 0;
}

GPtrArray *vp_exit_totals(const struct vp_exits *exits, unsigned grouping, bool halts)
{
	GPtrArray *totals = g_ptr_array_new_with_free_func(g_free);
	if (!exits)
		return totals;
	g_autoptr(GTree) groups = g_tree_new(by_group);
	bool by_cause = grouping & (VP_BY_CAUSE | VP_BY_CATEGORY);
	VP_EACH(const struct vp_exit_row, row, exits->rows) {
		if (row->is_halt != halts)
			continue;
		/* An exit without a time has no cause either, so only the whole row counts it. */
		struct vp_exit_cause_row whole = { .cost = row->timed };
		whole.cost.count = row->count;
		const struct vp_exit_cause_row *parts =
			by_cause ? (void *)row->causes->data : &whole;
		for (guint i = 0; i < (by_cause ? row->causes->len : 1); i++)
			add_cost(groups, totals, group_of(exits, row, &parts[i], grouping),
				 &parts[i].cost);
	}
	g_ptr_array_sort(totals, by_cost);
	return totals;
}
