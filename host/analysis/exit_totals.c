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

static const char *text_if(unsigned is_wanted, json_object *object, const char *name)
{
	return is_wanted ? vp_json_text(object, name) : NULL;
}

/* `part` is the row itself, or one of its causes. */
static void add_part(GTree *groups, GPtrArray *totals, unsigned grouping, json_object *row,
		     json_object *part)
{
	const struct vp_exit_total group = {
		.machine_pid = (uint32_t)vp_json_number(row, "machine_pid"),
		.vm = vp_json_text(row, "vm"),
		.reason = text_if(grouping & VP_BY_REASON, row, "reason"),
		.process = text_if(grouping & VP_BY_PROCESS, row, "process"),
		.function = text_if(grouping & VP_BY_FUNCTION, row, "function"),
		.cause = text_if(grouping & VP_BY_CAUSE, part, "cause"),
		.category = text_if(grouping & VP_BY_CATEGORY, part, "category"),
		.in_kernel = grouping & VP_BY_FUNCTION &&
			     g_strcmp0(vp_json_text(row, "mode"), "user") != 0,
		.by_profiler = grouping & VP_BY_REASON && vp_json_flag(row, "profiler"),
		.has_states = vp_json_member(part, "handling_ns", json_type_int),
		.has_waiting = vp_json_member(part, "waiting_ns", json_type_int),
		.has_to_vmm = vp_json_member(part, "to_vmm", json_type_int),
	};
	struct vp_exit_total *total = g_tree_lookup(groups, &group);
	if (!total) {
		total = g_memdup2(&group, sizeof(group));
		g_tree_insert(groups, total, total);
		g_ptr_array_add(totals, total);
	}
	total->count += vp_json_number(part, "count");
	total->to_vmm += vp_json_number(part, "to_vmm");
	total->time_ns += vp_json_number(part, "time_ns");
	total->handling_ns += vp_json_number(part, group.has_states ? "handling_ns" : "time_ns");
	total->waiting_ns += vp_json_number(part, "waiting_ns");
}

GPtrArray *vp_exit_totals(json_object *rows, unsigned grouping, bool halts)
{
	GPtrArray *totals = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GTree) groups = g_tree_new(by_group);
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i),
			    *causes = vp_json_member(row, "causes", json_type_array);
		if (vp_json_flag(row, "halt") != halts)
			continue;
		if (!(grouping & (VP_BY_CAUSE | VP_BY_CATEGORY)))
			add_part(groups, totals, grouping, row, row);
		else
			for (size_t c = 0; c < vp_json_length(causes); c++)
				add_part(groups, totals, grouping, row,
					 json_object_array_get_idx(causes, c));
	}
	g_ptr_array_sort(totals, by_cost);
	return totals;
}
