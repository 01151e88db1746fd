#include "host/findings/figures.h"

#include "host/analysis/exit_cause.h"
#include "host/analysis/exit_totals.h"

#include <math.h>

void vp_exit_figures_add(struct vp_exit_figures *to, const struct vp_exit_figures *more)
{
	struct vp_exit_figures sum =
		to->count > 0 && to->largest_ns >= more->largest_ns ? *to : *more;
	sum.count = to->count + more->count;
	sum.asked = to->asked + more->asked;
	sum.lost = to->lost + more->lost;
	sum.off_cpu = to->off_cpu + more->off_cpu;
	*to = sum;
}

const char *vp_setting(const struct vp_instance *instance, enum vp_counter counter)
{
	const char *text = vp_instance_text(instance, counter);
	return text ? text : "";
}

const struct vp_exit_figures *vp_traced_exits(const struct vp_figures *f, const char *category)
{
	for (size_t group = 0; f->is_traced && group < VP_EXIT_GROUPS; group++)
		if (!g_strcmp0(f->traced[group].category, category))
			return &f->traced[group];
	return NULL;
}

static void add_traced(struct vp_figures *f, const struct vp_exit_total *total)
{
	size_t group = 0;
	while (group + 1 < VP_EXIT_GROUPS && f->traced[group].count > 0 &&
	       g_strcmp0(f->traced[group].category, total->category) != 0)
		group++;
	/* Without switch records an exit's time includes any wait, so only its rate counts. */
	double lost = total->has_states ? (double)vp_sub_sat(total->time_ns, total->waiting_ns) : 0;
	bool is_expiry = !total->cause && !g_strcmp0(total->category, VP_CATEGORY_TIMER);
	vp_exit_figures_add(
		&f->traced[group],
		&(struct vp_exit_figures){ .category = total->category,
					   .count = (double)total->count,
					   .asked = is_expiry ? 0 : (double)total->count,
					   .lost = lost,
					   .off_cpu = MAX(lost - (double)total->handling_ns, 0),
					   .largest_ns = (double)total->handling_ns,
					   .reason = total->reason,
					   .cause = total->cause,
					   .function = total->function,
					   .process = total->process,
					   .in_program = !total->in_kernel });
}

static void set_waits(struct vp_figures *f, const struct vp_vm_times *vm)
{
	const struct vp_blame blame = vp_blame_others(vm);
	f->steal_part = vp_vm_times_share(vm, VP_VCPU_WAITING);
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		if (vcpu->ns[VP_VCPU_WAITING])
			f->worst_part = MAX(f->worst_part, (double)vcpu->ns[VP_VCPU_WAITING] /
								   (double)vm->ns[VP_VCPU_WAITING]);
	f->quota = (double)vm->quota_ns;
	f->quota_is_counted = vm->throttled_ns.is_known;
	f->behind = (double)blame.lost_ns;
	f->wait_cause = blame.cause;
	f->culprit = blame.most ? blame.most->party : NULL;
	f->behind_culprit = (double)blame.most_ns;
	f->has_switches = vm->behind;
}

static void set_memory(struct vp_figures *f, const struct vp_vm_times *vm)
{
	f->major_faults = (double)vm->major_faults.value;
	f->swapped_in_bytes = (double)vm->swapped_in_bytes.value;
	f->became_resident_bytes =
		vm->became_resident_bytes.is_known ? (double)vm->became_resident_bytes.value : NAN;
	VP_EACH(const struct vp_thread_account, thread, vm->vm->others)
		f->migrates |= thread->use.samples && !strcmp(vp_thread_role(thread), "migration");
}

/* A storm stands out by its rate alone, so it needs no states. It is then held against at least one
 * busy vCPU. */
static double running_by_samples(const struct vp_times *times, const struct vp_vm_account *vm)
{
	double running = 0;
	for (enum vp_share share = 0; share <= VP_SHARE_VCPU; share++)
		running += (double)vm->use[share].ns;
	return MAX(running, (double)times->window_ns);
}

struct vp_figures vp_figures_of(const struct vp_times *times, const struct vp_vm_times *vm,
				const GPtrArray *exits)
{
	double own_part = 1 - vm->vm->profiler_part, window = (double)times->window_ns;
	uint64_t stack_period = times->accounting->stack_period;
	struct vp_figures f = {
		.vm = vm->counters,
		.host = vp_rollup_get(times->rollup, 0),
		.rollup = times->rollup,
		.hot_code = vm->hot_code,
		.window = window,
		.running = (double)vm->own_ns[VP_VCPU_GUEST] + (double)vm->own_ns[VP_VCPU_HOST],
		.idle_in_guest = (double)vm->idle_in_guest_ns.value,
		.polling = own_part * (double)vm->halt_polling_ns.value,
		.exits = own_part * (double)vm->exits.value,
		.device_exits = own_part * (double)vm->device_exits.value,
		.halt_exits = own_part * (double)vm->halt_exits.value,
		/* That timer also wakes vCPUs that are idle, and those give no sample. */
		.agent_timers = stack_period ? window * vm->vcpus->len / (double)stack_period : 0,
		.is_traced = exits && vm->is_traced,
	};
	f.demand = f.running + (double)vm->own_ns[VP_VCPU_WAITING];
	if (vm->source == VP_TIMES_UNKNOWN)
		f.running = f.demand = running_by_samples(times, vm->vm);
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		f.busiest_part =
			fmax(f.busiest_part,
			     own_part * (double)(vcpu->ns[VP_VCPU_GUEST] + vcpu->ns[VP_VCPU_HOST]) /
				     window);
	f.on_host = vm->has_guest_time ? MAX((double)vm->own_ns[VP_VCPU_HOST] - f.polling, 0) : 0;
	set_waits(&f, vm);
	set_memory(&f, vm);
	for (guint i = 0; exits && i < exits->len; i++) {
		const struct vp_exit_total *total = exits->pdata[i];
		if (total->count && !total->by_profiler &&
		    g_strcmp0(total->process, VP_AGENT_COMM) != 0)
			add_traced(&f, total);
	}
	return f;
}
