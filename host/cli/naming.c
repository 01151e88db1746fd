#include "host/cli/naming.h"

#include "host/cli/missing_names.h"
#include "host/vm/vm.h"

static const char *const reasons[VP_OUTCOMES] = {
	[VP_UNNAMED_NO_KERNEL] = "no kernel symbols",
	[VP_UNNAMED_NO_BOOT] = "taken while the guest was rebooting or out of reach",
	[VP_UNNAMED_NESTED] = "they may be of a nested guest, which has symbols of its own",
	[VP_UNNAMED_NO_REGION] =
		"in kernel code that kallsyms does not list, or that came or went just then",
	[VP_UNNAMED_TRAMPOLINE] =
		"in arm64's entry trampoline, whose second mapping has no symbols",
	[VP_UNNAMED_STALE] = "in modules or BPF programs, over an hour after the capture ended",
	[VP_UNNAMED_REPLACED] = "too close to a change of kernel code for the clock to tell",
	[VP_UNNAMED_NO_TASKS] = "in user code, and the guest's tasks were not followed",
	[VP_UNNAMED_NO_CPU] = "in user code, on a vCPU whose number in the guest is unknown",
	[VP_UNNAMED_NOT_FOLLOWED] = "the guest dropped records, or was not followed at that time",
	[VP_UNNAMED_AMBIGUOUS] = "too close to a switch between programs for the clock to tell",
	[VP_UNNAMED_NO_MAP] = "outside the maps of their process",
	[VP_UNNAMED_NO_SYMBOLS] = "in files or anonymous code without symbols",
	[VP_UNNAMED_OUTDATED] = "in a JIT's code, after its perf map or jitdump was last read",
	[VP_UNNAMED_NO_FUNCTION] = "between the symbols of a file, as in a stripped one",
};

/* Returns NULL if nothing stood in the way. */
static const char *why_no_text(const struct vp_guest *guest)
{
	static const char *const causes[] = {
		[VP_KERNEL_TEXT_NO_KCORE] = "it has no /proc/kcore; that takes CONFIG_PROC_KCORE",
		[VP_KERNEL_TEXT_DENIED] = "it forbids reading /proc/kcore, as under lockdown",
		[VP_KERNEL_TEXT_OLD_AGENT] = "its agent is too old to send kernel text; upgrade it",
		[VP_KERNEL_TEXT_NO_AGENT] = "kernel text takes an agent, and none could be started",
	};
	uint8_t status = vp_guest_info(guest)->text.status;
	return status < VP_COUNT(causes) ? causes[status] : "its agent cannot read kernel text";
}

/* Where there are samples, the summary takes the agent's CPU time from them. */
static void say_guest(const struct vp_guest *guest, bool with_cpu_time)
{
	const struct vp_guest_info *info = vp_guest_info(guest);
	const struct vp_agent_cost *cost = &info->cost;
	const struct vp_boot *boot = vp_guest_last_boot(guest);
	if (info->source)
		vp_note("  reached through %s", info->source);
	if (boot && info->boots_seen > 1)
		vp_note("  seen in %u boots", info->boots_seen);
	if (boot && vp_timeline_cpus(vp_boot_timeline(boot)) && vp_boot_info(boot)->clock_source)
		vp_note("  clock: %s, error bound %.0f us", vp_boot_info(boot)->clock_source,
			(double)vp_clock_median_error(vp_boot_clock(boot)) / 1e3);
	char share[32] = "";
	if (cost->wall_ns && with_cpu_time)
		g_snprintf(share, sizeof(share), "%.2f%% of one CPU, ",
			   100.0 * (double)cost->cpu_ns / (double)cost->wall_ns);
	if (cost->wall_ns)
		vp_note("  agent: %s%" PRIu64 " switches in %" PRIu64 " bytes; dropped %" PRIu64
			" records, %" PRIu64 " stacks",
			share, cost->switches, info->event_bytes, cost->lost_records,
			cost->lost_stacks);
	if (why_no_text(guest))
		vp_warn_vm(info->name, "perf annotate cannot show its kernel: %s",
			   why_no_text(guest));
	if (vp_guest_problem(guest))
		vp_warn_vm(info->name, "%s", vp_guest_problem(guest));
	VP_EACH(const char, problem, vp_guest_task_problems(guest))
		vp_warn_vm(info->name, "%s", problem);
}

void vp_say_guest(const struct vp_guest *guest)
{
	say_guest(guest, true);
}

static uint64_t count_of(const struct vp_guest_stats *stats, enum vp_outcome outcome)
{
	return vp_stats_count(stats, false, outcome) + vp_stats_count(stats, true, outcome);
}

static void say_counts(const struct vp_guest_stats *stats)
{
	if (count_of(stats, VP_NAMED_BY_BOUNDS))
		vp_note("  %" PRIu64
			" of the named are in functions without a symbol, called fun_HEX",
			count_of(stats, VP_NAMED_BY_BOUNDS));
	for (enum vp_outcome outcome = VP_NAMED; outcome < VP_OUTCOMES; outcome++)
		if (!vp_outcome_is_named(outcome) && count_of(stats, outcome))
			vp_note("  %" PRIu64 " unnamed: %s", count_of(stats, outcome),
				reasons[outcome]);
	if (stats->kernel_without_task)
		vp_note("  %" PRIu64
			" kernel samples have no task: too close to a switch, or not followed then",
			stats->kernel_without_task);
	if (stats->other_events)
		vp_note("  %" PRIu64
			" tracepoints or other events bear the guest's address, and are "
			"not counted here",
			stats->other_events);
	if (stats->stacks)
		vp_note("  %" PRIu64 " stacks from inside the guest, as the event guest-stacks",
			stats->stacks);
	else if (stats->lost_call_chains)
		vp_note("  its samples have no call stacks, since the host cannot unwind a guest; "
			"record with --guest-stacks for those");
	if (stats->cut_stacks)
		vp_note("  %" PRIu64
			" of them could not be followed to the end, and start at [cut]",
			stats->cut_stacks);
}

static void say_assumptions(const struct vp_guest_stats *stats)
{
	const char *name = vp_guest_info(stats->guest)->name;
	uint64_t assumed = count_of(stats, VP_NAMED_ASSUMED),
		 later = count_of(stats, VP_NAMED_LATE);
	if (stats->boot_is_unproven && count_of(stats, VP_NAMED))
		vp_note("  its samples cannot prove that these kernel symbols are of the recorded "
			"boot; the names are right only if the guest was not restarted in between");
	if (assumed)
		vp_note("  %" PRIu64
			" names in modules or BPF programs assume that none was replaced "
			"between the recording and the snapshot",
			assumed);
	if (later || count_of(stats, VP_UNNAMED_STALE))
		vp_warn_vm(name,
			   "its capture ended long before the recording, so its modules and BPF "
			   "programs may have changed; capture it while you record");
}

static void say_text_gaps(const struct vp_guest_stats *stats)
{
	const char *name = vp_guest_info(stats->guest)->name;
	if (stats->text_gaps & VP_TEXT_GAP_LAYOUT)
		vp_warn_vm(name, "perf annotate cannot show its kernel from a single file or a "
				 "pipe; write a directory");
	if (stats->text_gaps & VP_TEXT_GAP_TRANSIENT)
		vp_note("  perf annotate cannot show BPF programs, or modules that came or went");
	if (stats->text_gaps & VP_TEXT_GAP_NOT_SENT && !why_no_text(stats->guest))
		vp_warn_vm(name, "perf annotate cannot show all of its kernel: some text did not "
				 "come, as when a guest reboots or is lost before the end");
}

static uint64_t say_vm(const struct vp_guest_stats *stats, const char *output, const char *remedy)
{
	const struct vp_guest *guest = stats->guest;
	const struct vp_guest_info *info = vp_guest_info(guest);
	uint64_t user_named, user = vp_stats_total(stats, false, &user_named);
	uint64_t kernel_named, kernel = vp_stats_total(stats, true, &kernel_named);
	bool is_unknown = !info->source && !vp_guest_problem(guest) && !info->boots_seen;
	if (is_unknown && user + kernel && !remedy)
		vp_detail("%s (pid %u) was not asked for, and its %" PRIu64
			  " samples have no names",
			  info->name, info->pid, user + kernel);
	if (is_unknown && (!remedy || !(user + kernel)))
		return user + kernel;
	vp_note("%s (pid %u): %" PRIu64 " samples, %" PRIu64 " named (kernel %" PRIu64
		" of %" PRIu64 ", user %" PRIu64 " of %" PRIu64 ")",
		info->name, info->pid, user + kernel, user_named + kernel_named, kernel_named,
		kernel, user_named, user);
	say_counts(stats);
	vp_say_missing_names(stats, output);
	say_assumptions(stats);
	say_text_gaps(stats);
	say_guest(guest, false);
	if (user + kernel && !info->boots_seen && !vp_guest_problem(guest) && remedy)
		vp_warn("%s has no symbols; %s", info->name, remedy);
	return user + kernel;
}

void vp_say_naming(struct vp_stats *stats, const struct vp_model *model, const char *input,
		   const char *output, const char *remedy)
{
	uint64_t samples = 0;
	VP_EACH(const struct vp_guest, guest, vp_model_guests(model))
		samples += say_vm(vp_stats_of(stats, guest), output, remedy);
	if (vp_stats_injected(stats))
		vp_warn("%s was injected before, and its %" PRIu64
			" guest samples stay as they are. --debug-dir names "
			"its stripped programs; for all else, inject the raw recording",
			input, vp_stats_injected(stats));
	else if (!samples)
		vp_warn("%s has no guest samples. Record them while a VM is busy, with 'virt-perf "
			"record' or 'perf record -a -e cycles:HG' (without a PMU, -e cpu-clock:HG)",
			input);
}

static bool is_chosen(const GPtrArray *vms, uint32_t pid)
{
	VP_EACH(const struct vp_vm, vm, vms)
		if (vm->pid == pid && vm->role == VP_VM_CHOSEN)
			return true;
	return false;
}

int vp_strict_error(const char *unnamed, struct vp_error *err)
{
	return vp_error_set(err, ENODATA, "no sample of %s has a name, and --strict was given",
			    unnamed);
}

char *vp_chosen_without_names(struct vp_stats *stats, const struct vp_model *model,
			      const GPtrArray *vms)
{
	g_autoptr(GString) names = g_string_new(NULL);
	VP_EACH(const struct vp_guest, guest, vp_model_guests(model)) {
		if (vms && !is_chosen(vms, vp_guest_info(guest)->pid))
			continue;
		uint64_t user_named, kernel_named;
		uint64_t samples = vp_stats_total(vp_stats_of(stats, guest), false, &user_named) +
				   vp_stats_total(vp_stats_of(stats, guest), true, &kernel_named);
		if (samples && !user_named && !kernel_named)
			g_string_append_printf(names, "%s%s", names->len ? ", " : "",
					       vp_guest_info(guest)->name);
	}
	return names->len ? g_strdup(names->str) : NULL;
}
