#include "host/report/exits.h"

#include "host/analysis/exit_totals.h"
#include "host/analysis/vm_times.h"
#include "host/base/table.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

static void warn_of_losses(const char *profile, json_object *rows)
{
	uint64_t lost = 0, in_gaps = 0;
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		lost = vp_json_number(json_object_array_get_idx(rows, i), "lost_records");
		in_gaps += vp_json_number(json_object_array_get_idx(rows, i), "in_gaps");
	}
	if (lost || in_gaps)
		vp_warn("perf lost %" PRIu64 " records of %s, so exits are missing, and %" PRIu64
			" have no time. Record with a larger -m",
			lost, profile, in_gaps);
}

static int keep_selected_vms(struct vp_selection *selection, json_object **rows,
			     struct vp_error *err)
{
	g_autoptr(json_object) all = *rows;
	g_autoptr(GHashTable) offered = g_hash_table_new(NULL, NULL);
	*rows = json_object_new_array();
	for (size_t i = 0; i < vp_json_length(all); i++) {
		json_object *row = json_object_array_get_idx(all, i);
		const char *name = vp_json_text(row, "vm") ? vp_json_text(row, "vm") : "";
		uint32_t pid = (uint32_t)vp_json_number(row, "machine_pid");
		if (g_hash_table_add(offered, GUINT_TO_POINTER(pid)))
			vp_selection_offer_vm(selection, name, name, pid);
		if (vp_selection_has_vm(selection, name, name, pid))
			json_object_array_add(*rows, json_object_get(row));
	}
	return vp_selection_check_vms(selection, err);
}

/* The table has no times, so the exits are counted again, with the names in the guest context. */
static int count_selected(struct vp_selection *selection, json_object **rows, struct vp_error *err)
{
	g_autofree char *sites = g_build_filename(selection->profile, VP_SITES_TABLE, NULL);
	if (vp_json_length(*rows) && access(sites, F_OK) < 0)
		vp_warn("%s does not say which guest code made an exit at which time; inject the "
			"raw recording again to get names with --time",
			selection->profile);
	VP_AUTO(vp_times_freep) struct vp_times *times = NULL;
	VP_TRY(vp_times_read(selection, &times, err));
	json_object_put(*rows);
	*rows = times->exits ? json_object_get(times->exits) : json_object_new_array();
	return 0;
}

int vp_exits_read(struct vp_selection *selection, json_object **out, struct vp_error *err)
{
	const char *profile = selection->profile;
	if (access(profile, R_OK) < 0)
		return vp_error_errno(err, "cannot open %s", profile);
	g_autoptr(json_object) rows = NULL;
	int r = vp_table_load(profile, VP_EXITS_TABLE, &rows, err);
	if (r == -ENOENT)
		return vp_error_set(
			err, ENOENT,
			"%s has no table of exits. Use 'virt-perf record --exits', or record "
			"kvm:kvm_exit and kvm:kvm_entry and inject into a directory",
			profile);
	VP_TRY(r);
	VP_TRY(selection->time ? count_selected(selection, &rows, err)
			       : keep_selected_vms(selection, &rows, err));
	warn_of_losses(profile, rows);
	*out = g_steal_pointer(&rows);
	return 0;
}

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
	add_duration_if(table, total->has_states, total->handling_ns);
	add_duration_if(table, total->has_waiting, total->waiting_ns);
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
static void format_totals(json_object *rows, unsigned grouping, const char *heading, unsigned top,
			  GString *out)
{
	g_autoptr(GPtrArray) totals = vp_exit_totals(rows, grouping, false);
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

static void add_row(struct vp_table *table, json_object *row)
{
	vp_table_add(table, "%s", or_dash(vp_json_text(row, "vm")));
	vp_table_add(table, "%s%s", or_dash(vp_json_text(row, "reason")),
		     vp_json_flag(row, "profiler") ? "*" : "");
	vp_table_add(table, "%" PRIu64, vp_json_number(row, "count"));
	static const char *const times[] = { "handling_ns", "waiting_ns", "time_ns", "mean_ns",
					     "p99_ns" };
	for (size_t i = 0; i < VP_COUNT(times); i++)
		add_duration_if(table,
				vp_json_number(row, "timed") &&
					vp_json_member(row, times[i], json_type_int),
				vp_json_number(row, times[i]));
	vp_table_add(table, "%s", or_dash(vp_json_text(row, "process")));
	const char *function = vp_json_text(row, "function");
	vp_table_add(table, "[%c] %s", g_strcmp0(vp_json_text(row, "mode"), "user") ? 'k' : '.',
		     function ? function : "[unknown]");
}

static void format_rows(json_object *rows, bool halts, unsigned top, GString *out)
{
	VP_AUTO(vp_table_freep)
	struct vp_table *table = vp_table_new(
		"VM\tREASON\t>COUNT\t>HANDLING\t>WAITING\t>TOTAL\t>MEAN\t>P99\tPROCESS\tFUNCTION");
	size_t listed = 0;
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		if (vp_json_flag(row, "halt") == halts && (++listed <= top || !top))
			add_row(table, row);
	}
	vp_table_format(table, out);
	note_the_rest(listed, top, out);
}

/* Returns the sum over all VMs. */
static struct vp_exit_total sum_of(json_object *rows, bool halts, uint64_t *by_profiler)
{
	g_autoptr(GPtrArray) totals = vp_exit_totals(rows, VP_BY_REASON, halts);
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

void vp_exits_format_reasons(json_object *rows, unsigned top, GString *out)
{
	uint64_t by_profiler = 0;
	struct vp_exit_total sum = sum_of(rows, false, &by_profiler);
	g_string_append_printf(out, "Exits: %" PRIu64 ", %.1f ms out of the guest", sum.count,
			       (double)sum.time_ns / 1e6);
	if (sum.has_states)
		g_string_append_printf(out, ", of which %.1f ms on a CPU\n",
				       (double)sum.handling_ns / 1e6);
	else
		g_string_append(out, ", including any wait for a CPU\n");
	format_totals(rows, VP_BY_REASON, "REASON", top, out);
	if (by_profiler)
		g_string_append_printf(
			out,
			"* %" PRIu64
			" exits are the profiler's own: each sample of a guest takes one\n",
			by_profiler);
}

void vp_exits_format(json_object *rows, unsigned top, GString *out)
{
	/* The totals are the overview, so they are shorter. */
	unsigned few = (top + 1) / 2;
	vp_exits_format_reasons(rows, few, out);
	format_totals(rows, VP_BY_PROCESS, "PROCESS", few, out);
	format_totals(rows, VP_BY_CAUSE, "CAUSE", few, out);
	g_string_append_c(out, '\n');
	format_rows(rows, false, top, out);
	uint64_t by_profiler = 0;
	struct vp_exit_total halts = sum_of(rows, true, &by_profiler);
	if (!halts.count)
		return;
	g_string_append_printf(out, "\nHalts, which are idle time: %" PRIu64 ", %.1f ms\n",
			       halts.count, (double)halts.time_ns / 1e6);
	format_rows(rows, true, few, out);
}
