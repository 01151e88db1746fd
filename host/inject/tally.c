#include "host/inject/tally.h"

static const char *const reasons[VP_OUTCOMES] = {
	[VP_UNNAMED_NO_KERNEL] = "no kernel symbols",
	[VP_UNNAMED_NO_BOOT] = "taken while the guest was rebooting or out of reach",
	[VP_UNNAMED_NO_REGION] =
		"in kernel code that kallsyms does not list, or that came or went just then",
	[VP_UNNAMED_NO_TASKS] = "in user code, and the guest's tasks were not followed",
	[VP_UNNAMED_NOT_FOLLOWED] = "the guest dropped records, or was not followed at that time",
	[VP_UNNAMED_TOO_CLOSE] = "too close to a switch between programs for the clock to tell",
	[VP_UNNAMED_NO_MAP] = "outside the maps of their process",
	[VP_UNNAMED_NO_SYMBOLS] = "in files or anonymous code without symbols",
	[VP_UNNAMED_NO_FUNCTION] = "between the symbols of a file, as in a stripped one",
};

struct vp_tally *vp_tally_new(void)
{
	struct vp_tally *tally = g_new0(struct vp_tally, 1);
	tally->vms = g_ptr_array_new_with_free_func(g_free);
	return tally;
}

void vp_tally_free(struct vp_tally *tally)
{
	if (tally)
		g_ptr_array_unref(tally->vms);
	g_free(tally);
}

struct vp_vm_tally *vp_tally_add(struct vp_tally *tally, const struct vp_guest *guest)
{
	struct vp_vm_tally *vm = g_new0(struct vp_vm_tally, 1);
	vm->guest = guest;
	g_ptr_array_add(tally->vms, vm);
	return vm;
}

static uint64_t sum(const uint64_t counts[VP_OUTCOMES])
{
	uint64_t total = 0;
	for (unsigned outcome = 0; outcome < VP_OUTCOMES; outcome++)
		total += counts[outcome];
	return total;
}

void vp_guest_report(const struct vp_guest *guest)
{
	const struct vp_agent_cost *cost = &guest->cost;
	const struct vp_boot *boot = vp_guest_last_boot(guest);
	if (guest->route)
		vp_note("  reached through %s", guest->route);
	if (guest->boots->len > 1)
		vp_note("  seen in %u boots", guest->boots->len);
	if (boot && boot->cpus->len && boot->clock_source)
		vp_note("  clock: %s, error bound %.0f us", boot->clock_source,
			(double)vp_clock_median_error(boot->clock) / 1e3);
	if (cost->wall_ns)
		vp_note("  agent: %.2f%% of one CPU, %" PRIu64 " switches in %" PRIu64
			" bytes; dropped %" PRIu64 " records, %" PRIu64 " stacks",
			100.0 * (double)cost->cpu_ns / (double)cost->wall_ns, cost->switches,
			guest->event_bytes, cost->lost_records, cost->lost_stacks);
	if (guest->problem)
		vp_warn("%s: %s", guest->name, guest->problem);
	if (guest->task_problem)
		vp_warn("%s: %s", guest->name, guest->task_problem);
}

static uint64_t report_vm(const struct vp_vm_tally *vm, const char *remedy)
{
	const struct vp_guest *guest = vm->guest;
	uint64_t user = sum(vm->samples[0]), kernel = sum(vm->samples[1]);
	uint64_t named = vm->samples[0][VP_NAMED] + vm->samples[1][VP_NAMED];
	if (!user && !kernel && !guest->route && !guest->problem && !guest->boots->len)
		return 0;
	vp_note("%s (pid %u): %" PRIu64 " samples, %" PRIu64 " named (kernel %" PRIu64
		" of %" PRIu64 ", user %" PRIu64 " of %" PRIu64 ")",
		guest->name, guest->pid, user + kernel, named, vm->samples[1][VP_NAMED], kernel,
		vm->samples[0][VP_NAMED], user);
	for (unsigned outcome = VP_NAMED + 1; outcome < VP_OUTCOMES; outcome++) {
		uint64_t count = vm->samples[0][outcome] + vm->samples[1][outcome];
		if (count)
			vp_note("  %" PRIu64 " unnamed: %s", count, reasons[outcome]);
	}
	if (vm->kernel_without_task)
		vp_note("  %" PRIu64
			" kernel samples have no task: too close to a switch, or not followed then",
			vm->kernel_without_task);
	if (vm->stacks)
		vp_note("  %" PRIu64 " stacks from inside the guest, as the event guest-stacks",
			vm->stacks);
	vp_guest_report(guest);
	if (user + kernel && !guest->boots->len && !guest->problem)
		vp_warn("%s has no symbols; %s", guest->name, remedy);
	return user + kernel;
}

void vp_tally_report(const struct vp_tally *tally, const struct vp_guests *guests,
		     const char *input, const char *remedy)
{
	uint64_t samples = 0;
	VP_EACH(const struct vp_guest, guest, guests->list) {
		const struct vp_vm_tally none = { .guest = guest }, *found = &none;
		VP_EACH(const struct vp_vm_tally, vm, tally->vms)
			found = vm->guest == guest ? vm : found;
		samples += report_vm(found, remedy);
	}
	if (tally->injected_before)
		vp_warn("%s was injected before, and its %" PRIu64
			" guest samples stay as they are. For other "
			"names or another layout, inject the raw recording",
			input, tally->injected_before);
	else if (!samples)
		vp_warn("%s has no guest samples. Record them while a VM is busy, with 'virt-perf "
			"record' or "
			"'perf record -a -e cycles:HG' (without a PMU, -e cpu-clock)",
			input);
}
