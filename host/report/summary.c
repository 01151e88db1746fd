#include "host/report/summary.h"

#include "host/analysis/ranking.h"
#include "host/report/counters.h"
#include "host/report/verdicts.h"

#define CULPRITS_SHOWN 3
#define USERS_SHOWN 5
#define FINDINGS_SHOWN 10

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void add_waits(struct vp_table *table, const struct vp_vm_times *vm)
{
	g_autoptr(GArray) culprits = vp_rank_ahead_of(vm);
	g_autoptr(GString) text = g_string_new(NULL);
	uint64_t waited = MAX(vm->ns[VP_VCPU_WAITING], vp_ranking_total(culprits));
	for (guint i = 0; i < MIN(culprits->len, CULPRITS_SHOWN); i++) {
		const struct vp_ranked *culprit = &g_array_index(culprits, struct vp_ranked, i);
		if (!i || percent(culprit->ns, waited) >= 1)
			g_string_append_printf(text, "%s%s %.0f%%", i ? ", " : "", culprit->name,
					       percent(culprit->ns, waited));
	}
	vp_table_add_duration(table, vm->ns[VP_VCPU_WAITING]);
	vp_table_add(table, "%s", text->len ? text->str : "-");
}

static void add_shares(struct vp_table *table, const struct vp_times *times,
		       const struct vp_vm_times *vm)
{
	const struct vp_use *use = vm->vm->use, total = vm->vm->total;
	bool by_time = times->accounting->has_time;
	for (enum vp_share share = 0; share < VP_SHARES; share++)
		if (total.samples && vp_share_is_known(times, vm, share))
			vp_table_add(table, "%.1f%%",
				     by_time ? percent(use[share].ns, total.ns)
					     : percent(use[share].period, total.period));
		else
			vp_table_add(table, "-");
}

static void format_samples(const struct vp_times *times, GString *out)
{
	bool has_switches = ((const struct vp_vm_times *)times->vms->pdata[0])->behind;
	g_autofree char *headings = g_strconcat(
		"VM\t>PID\t>SAMPLES\t>CPU\t>GUEST-KERNEL\t>GUEST-USER\t>VCPU-HOST\t>VHOST\t>OTHER",
		has_switches ? "\t>WAITED\tBEHIND" : "", NULL);
	VP_AUTO(vp_table_freep) struct vp_table *table = vp_table_new(headings);
	VP_EACH(const struct vp_vm_times, each, times->vms) {
		const struct vp_vm_account *vm = each->vm;
		vp_table_add(table, "%s", vm->name);
		vp_table_add(table, "%u", vm->pid);
		vp_table_add(table, "%" PRIu64, vm->total.samples);
		if (vp_sampled_time_is_known(times, each))
			vp_table_add_duration(table, vm->total.ns);
		else
			vp_table_add(table, "-");
		add_shares(table, times, each);
		if (has_switches)
			add_waits(table, each);
	}
	vp_table_format(table, out);
}

static enum vp_times_source best_source(const struct vp_times *times)
{
	enum vp_times_source best = VP_TIMES_UNKNOWN;
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		best = MAX(best, vm->source);
	return best;
}

static void format_states(const struct vp_times *times, GString *out)
{
	static const char *const sources[] = {
		[VP_TIMES_SWITCHES] = "switch records, so the wait after a wake-up counts as sleep",
		[VP_TIMES_COUNTERS] = "counters; --exits makes it exact",
		[VP_TIMES_TRACE] = "switches and wake-ups",
	};
	if (best_source(times) == VP_TIMES_UNKNOWN)
		return;
	g_string_append_printf(out, "\nvCPU time, from %s:\n", sources[best_source(times)]);
	g_autoptr(GString) headings = g_string_new("VM\t>VCPUS");
	vp_counters_add_headings(headings, VP_SCOPE_VM, VP_AREA_CPU);
	VP_AUTO(vp_table_freep) struct vp_table *table = vp_table_new(headings->str);
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		vp_table_add(table, "%s", vm->vm->label);
		vp_table_add(table, "%u", vm->vcpus->len);
		vp_counters_add_cells(table, vm->counters, VP_SCOPE_VM, VP_AREA_CPU);
	}
	vp_table_format(table, out);
	bool lacks_kvm_counters = false;
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		double unknown =
			percent(vm->ns[VP_VCPU_UNKNOWN], times->window_ns * vm->vcpus->len);
		if (unknown >= 1)
			g_string_append_printf(
				out,
				"%.0f%% of the vCPU time of %s was not recorded, and "
				"is left out\n",
				unknown, vm->vm->label);
		if (vm->idle_in_guest_ns.value >= times->window_ns / 100 &&
		    vm->idle_in_guest_ns.value)
			g_string_append_printf(out,
					       "%s keeps its CPUs while it is idle, for %s of the "
					       "time that it is asleep\n",
					       vm->vm->label,
					       vp_duration(vm->idle_in_guest_ns.value).text);
		if (vm->hides_idle)
			g_string_append_printf(out,
					       "%s keeps its CPUs while it is idle, and it takes "
					       "the names of its kernel to tell how long that is\n",
					       vm->vm->label);
		lacks_kvm_counters |= vm->source == VP_TIMES_COUNTERS && !vm->exits.is_known;
	}
	if (lacks_kvm_counters)
		g_string_append(out, "KVM's counters could not be read, so it takes --exits to "
				     "find halt polling and costly exits\n");
}

static void append_users(GString *out, const GArray *users)
{
	for (guint i = 0; i < MIN(users->len, USERS_SHOWN); i++) {
		const struct vp_ranked *user = &g_array_index(users, struct vp_ranked, i);
		g_string_append_printf(out, "%s%s %s", i ? ", " : "", user->name,
				       vp_duration(user->ns).text);
	}
}

static void VP_PRINTF(2) add_clause(GString *text, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_string_append(text, text->len ? ", " : "");
	g_string_append_vprintf(text, format, arguments);
	va_end(arguments);
}

static void format_profiling_cost(const struct vp_times *times, GString *out)
{
	g_autoptr(GArray) programs = vp_rank_profiler(times->accounting);
	if (programs->len && times->has_host) {
		g_string_append(out, "The cost of profiling on the host: ");
		append_users(out, programs);
		g_string_append_c(out, '\n');
	}
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		g_autoptr(GString) text = g_string_new(NULL);
		if (vm->vm->agent.ns)
			add_clause(text, "%s in its agent", vp_duration(vm->vm->agent.ns).text);
		if (vm->profiler_exits && times->window_ns)
			add_clause(text, "%.0f exits a second for samples",
				   (double)vm->profiler_exits * VP_SECOND /
					   (double)times->window_ns);
		if (vm->profiler_wait_ns)
			add_clause(text, "up to %s of its steal",
				   vp_duration(vm->profiler_wait_ns).text);
		if (text->len)
			g_string_append_printf(out, "The cost of profiling to %s: %s\n",
					       vm->vm->label, text->str);
	}
}

static void format_others(const struct vp_times *times, GString *out)
{
	g_autoptr(GString) lines = g_string_new(NULL);
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		g_autoptr(GArray) roles = vp_rank_roles(vm->vm);
		if (roles->len) {
			g_string_append_printf(lines, "Other threads of %s: ", vm->vm->label);
			append_users(lines, roles);
			g_string_append_c(lines, '\n');
		}
	}
	if (((const struct vp_vm_times *)times->vms->pdata[0])->samples_hide_host)
		g_string_append(lines, "On arm64 these samples cannot tell the host's work inside "
				       "KVM_RUN from the guest's. "
				       "-e cycles:G,cycles:H tells them apart.\n");
	g_autoptr(GArray) programs = vp_rank_host_programs(times->accounting);
	if (programs->len && times->has_host) {
		g_string_append(lines, "The host's own programs: ");
		append_users(lines, programs);
		g_string_append_c(lines, '\n');
	}
	format_profiling_cost(times, lines);
	if (lines->len)
		g_string_append_printf(out, "\n%s", lines->str);
}

/* With counters, only VMs under emulation lack the states of their vCPUs. */
static bool has_counters(const struct vp_times *times)
{
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		if (vp_instance_list(vm->counters, VP_SCOPE_THREAD)->len)
			return true;
	return false;
}

static bool format_findings(const struct vp_times *times, const GPtrArray *verdicts, GString *out)
{
	if (best_source(times) == VP_TIMES_UNKNOWN && !has_counters(times))
		g_string_append(out, "This recording cannot tell what the vCPUs waited for. "
				     "'virt-perf record' can, best with --exits.\n");
	if (vp_verdicts_format_findings(verdicts, FINDINGS_SHOWN, out))
		return true;
	vp_verdicts_format_calm(verdicts, out);
	return false;
}

bool vp_summary_format_findings(const struct vp_times *times, GString *out)
{
	g_autoptr(GPtrArray) verdicts = vp_verdicts(times);
	vp_verdicts_format_unexamined(verdicts, out);
	return format_findings(times, verdicts, out);
}

/* The table of vCPU time has the VMs' own rows of the first area. */
static void format_counters(const struct vp_times *times, GString *out)
{
	g_autoptr(GString) table = g_string_new(NULL);
	for (enum vp_area area = VP_AREA_CPU; area < VP_AREAS; area++)
		for (enum vp_scope scope = area == VP_AREA_CPU; scope < VP_SCOPES; scope++)
			if (vp_counters_format(times->vms, scope, area, true,
					       g_string_truncate(table, 0)) ||
			    (times->has_host &&
			     vp_counters_format_host(vp_rollup_get(times->rollup, 0), scope, area,
						     table)))
				g_string_append_printf(out, "\n%s", table->str);
}

void vp_summary_format_tables(const struct vp_times *times, GString *out)
{
	if (times->window_ns)
		g_string_append_printf(out, "CPU time in a window of %s, from samples%s:\n",
				       vp_duration(times->window_ns).text,
				       times->accounting->samples_some_cpus ? " of only some CPUs"
									    : "");
	format_samples(times, out);
	format_states(times, out);
	format_counters(times, out);
	format_others(times, out);
}

void vp_summary_warn(const struct vp_times *times, const char *profile)
{
	if (times->accounting->lost_records)
		vp_warn("perf lost %" PRIu64 " records of %s, so samples and waiting time are "
			"missing. Record with a larger -m",
			times->accounting->lost_records, profile);
	if (times->has_only_some_cpus)
		vp_warn("%s covers only some CPUs, so its switch records cannot tell a wait, and "
			"its exits are whole only for vCPUs that are pinned to those. Record "
			"without -C",
			profile);
}

void vp_summary_format(const struct vp_times *times, const char *profile, GString *out)
{
	if (!times->vms->len) {
		vp_note("%s shows no VM", profile);
		return;
	}
	if (!times->accounting->event)
		vp_warn("%s has no event that samples the CPU; record cycles:HG or cpu-clock:HG "
			"too",
			profile);
	vp_summary_format_tables(times, out);
	g_string_append_c(out, '\n');
	g_autoptr(GPtrArray) verdicts = vp_verdicts(times);
	VP_EACH(const struct vp_verdict, verdict, verdicts)
		vp_verdict_format_time(verdict, out);
	vp_verdicts_format_unexamined(verdicts, out);
	format_findings(times, verdicts, g_string_append_c(out, '\n'));
}
