#include "host/report/exits.h"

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

int vp_exits_json(const char *profile, json_object **rows, struct vp_error *err)
{
	if (access(profile, R_OK) < 0)
		return vp_error_errno(err, "cannot open %s", profile);
	int r = vp_table_load(profile, VP_EXITS_TABLE, rows, err);
	if (r == -ENOENT)
		return vp_error_set(
			err, ENOENT,
			"%s has no table of exits. Use 'virt-perf record --exits', or record "
			"kvm:kvm_exit and kvm:kvm_entry and inject into a directory",
			profile);
	if (r == 0)
		warn_of_losses(profile, *rows);
	return r;
}

static const char *text_or(json_object *row, const char *name, const char *otherwise)
{
	return vp_json_text(row, name) ? vp_json_text(row, name) : otherwise;
}

static void format_part(json_object *rows, bool halts, unsigned top, GString *out)
{
	VP_AUTO(vp_table_freep)
	struct vp_table *table =
		vp_table_new("VM\tREASON\t>COUNT\t>TOTAL\t>MEAN\t>P99\tPROCESS\tFUNCTION");
	uint64_t count = 0, ns = 0, listed = 0, by_profiler = 0;
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		if (vp_json_flag(row, "halt") != halts)
			continue;
		count += vp_json_number(row, "count");
		ns += vp_json_number(row, "time_ns");
		bool is_profilers = vp_json_flag(row, "profiler");
		by_profiler += is_profilers ? vp_json_number(row, "count") : 0;
		if (++listed > top && top)
			continue;
		vp_table_add(table, "%s", text_or(row, "vm", "-"));
		vp_table_add(table, "%s%s", text_or(row, "reason", "-"), is_profilers ? "*" : "");
		vp_table_add(table, "%" PRIu64, vp_json_number(row, "count"));
		static const char *const times[] = { "time_ns", "mean_ns", "p99_ns" };
		for (size_t time = 0; time < VP_COUNT(times); time++)
			if (vp_json_number(row, "timed"))
				vp_table_add_duration(table, vp_json_number(row, times[time]));
			else
				vp_table_add(table, "-");
		vp_table_add(table, "%s", text_or(row, "process", "-"));
		vp_table_add(table, "[%c] %s", strcmp(text_or(row, "mode", ""), "user") ? 'k' : '.',
			     text_or(row, "function", "[unknown]"));
	}
	if (halts && !listed)
		return;
	g_string_append_printf(out,
			       halts ? "\nHalts, which are idle time: %" PRIu64 ", %.1f ms\n"
				     : "Exits: %" PRIu64 ", %.1f ms out of the guest\n",
			       count, (double)ns / 1e6);
	vp_table_format(table, out);
	if (top && listed > top)
		g_string_append_printf(
			out, "and %" PRIu64 " more rows; 'virt-perf exits --top 0' shows all\n",
			listed - top);
	if (by_profiler)
		g_string_append_printf(out,
				       "* %" PRIu64
				       " exits are the profiler's own: each sample takes an NMI\n",
				       by_profiler);
}

int vp_exits_format(const char *profile, unsigned top, GString *out, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_exits_json(profile, &rows, err));
	format_part(rows, false, top, out);
	format_part(rows, true, top, out);
	return 0;
}
