#include "host/report/exits.h"

#include "host/analysis/exit_totals.h"
#include "host/base/table.h"

static const char *or_dash(const char *text)
{
	return text ? text : "-";
}

static void add_duration_if(struct vp_table *table, bool is_known, uint64_t ns)
{
	vp_table_add(table, "%s", is_known ? vp_duration(ns).text : "-");
}

static void add_cost(struct vp_table *table, const struct vp_exit_total *total)
{
	vp_table_add(table, "%" PRIu64, total->count);
	add_duration_if(table, total->time_ns && total->has_states, total->handling_ns);
	add_duration_if(table, total->time_ns && total->has_waiting, total->waiting_ns);
	add_duration_if(table, total->time_ns, total->time_ns);
}

static void note_the_rest(size_t count, unsigned top, GString *out)
{
	if (top && count > top)
		g_string_append_printf(out,
				       "and %zu more rows; 'virt-perf exits --top 0' shows all\n",
				       count - top);
}

/* `grouping` is one of reason, process and cause. */
static void format_totals(const struct vp_exits *exits, unsigned grouping, const char *heading,
			  unsigned top, GString *out)
{
	g_autoptr(GPtrArray) totals = vp_exit_totals(exits, grouping, false);
	g_autofree char *headings = g_strconcat(
		"VM\t", heading, "\t>COUNT\t>HANDLING\t>WAITING\t>TOTAL\t>TO-VMM", NULL);
	VP_AUTO(vp_table_freep) struct vp_table *table = vp_table_new(headings);
	size_t listed = 0;
	VP_EACH(const struct vp_exit_total, total, totals) {
		const char *name = grouping == VP_BY_REASON    ? or_dash(total->reason)
				   : grouping == VP_BY_PROCESS ? total->process
							       : total->cause;
		if (!name || (++listed > top && top))
			continue;
		vp_table_add(table, "%s", or_dash(total->vm));
		vp_table_add(table, "%s%s", name, total->by_profiler ? "*" : "");
		add_cost(table, total);
		if (total->has_to_vmm)
			vp_table_add(table, "%" PRIu64, total->to_vmm);
		else
			vp_table_add(table, "-");
	}
	if (!listed)
		return;
	g_string_append_c(out, '\n');
	vp_table_format(table, out);
	note_the_rest(listed, top, out);
}

static void add_row(struct vp_table *table, const struct vp_exits *exits,
		    const struct vp_exit_row *row)
{
	const struct vp_exit_cost *timed = &row->timed;
	vp_table_add(table, "%s", or_dash(row->vm));
	vp_table_add(table, "%s%s", or_dash(row->reason), row->by_profiler ? "*" : "");
	vp_table_add(table, "%" PRIu64, row->count);
	add_duration_if(table, timed->count && exits->has_handling, timed->handling_ns);
	add_duration_if(table, timed->count && exits->has_waiting, timed->waiting_ns);
	add_duration_if(table, timed->count, timed->time_ns);
	add_duration_if(table, timed->count, row->mean_ns);
	add_duration_if(table, timed->count, row->p99_ns);
	vp_table_add(table, "%s", or_dash(row->process));
	vp_table_add(table, "[%c] %s", row->in_kernel ? 'k' : '.',
		     row->function ? row->function : "[unknown]");
}

static void format_rows(const struct vp_exits *exits, bool halts, unsigned top, GString *out)
{
	VP_AUTO(vp_table_freep)
	struct vp_table *table = vp_table_new(
		"VM\tREASON\t>COUNT\t>HANDLING\t>WAITING\t>TOTAL\t>MEAN\t>P99\tPROCESS\tFUNCTION");
	size_t listed = 0;
	VP_EACH(const struct vp_exit_row, row, exits->rows)
		if (row->is_halt == halts && (++listed <= top || !top))
			add_row(table, exits, row);
	vp_table_format(table, out);
	note_the_rest(listed, top, out);
}

/* Returns the sum over all VMs. */
static struct vp_exit_total sum_of(const struct vp_exits *exits, bool halts, uint64_t *by_profiler)
{
	g_autoptr(GPtrArray) totals = vp_exit_totals(exits, VP_BY_REASON, halts);
	struct vp_exit_total sum = { 0 };
	VP_EACH(const struct vp_exit_total, total, totals) {
		sum.count += total->count;
		sum.time_ns += total->time_ns;
		sum.handling_ns += total->handling_ns;
		sum.has_states |= total->has_states;
		*by_profiler += total->by_profiler ? total->count : 0;
	}
	return sum;
}

void vp_exits_format_reasons(const struct vp_exits *exits, unsigned top, GString *out)
{
	uint64_t by_profiler = 0;
	struct vp_exit_total sum = sum_of(exits, false, &by_profiler);
	g_string_append_printf(out, "Exits: %" PRIu64, sum.count);
	/* An exit has a time only if the entry after it was recorded. */
	if (sum.time_ns)
		g_string_append_printf(out, ", %.1f ms out of the guest",
				       (double)sum.time_ns / 1e6);
	if (sum.time_ns && sum.has_states)
		g_string_append_printf(out, ", of which %.1f ms on a CPU",
				       (double)sum.handling_ns / 1e6);
	else if (sum.time_ns)
		g_string_append(out, ", including any wait for a CPU");
	g_string_append_c(out, '\n');
	format_totals(exits, VP_BY_REASON, "REASON", top, out);
	if (by_profiler)
		g_string_append_printf(
			out,
			"* %" PRIu64
			" exits are the profiler's own: each sample of a guest takes one\n",
			by_profiler);
}

void vp_exits_format(const struct vp_exits *exits, unsigned top, GString *out)
{
	/* The totals are the overview, so they are shorter. */
	unsigned few = (top + 1) / 2;
	vp_exits_format_reasons(exits, few, out);
	format_totals(exits, VP_BY_PROCESS, "PROCESS", few, out);
	format_totals(exits, VP_BY_CAUSE, "CAUSE", few, out);
	g_string_append_c(out, '\n');
	format_rows(exits, false, top, out);
	uint64_t by_profiler = 0;
	struct vp_exit_total halts = sum_of(exits, true, &by_profiler);
	if (!halts.count)
		return;
	g_string_append_printf(out, "\nHalts, which are idle time: %" PRIu64, halts.count);
	if (halts.time_ns)
		g_string_append_printf(out, ", %.1f ms", (double)halts.time_ns / 1e6);
	g_string_append_c(out, '\n');
	format_rows(exits, true, few, out);
}
