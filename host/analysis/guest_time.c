#include "host/analysis/guest_time.h"

/* A vCPU whose halts are exits sleeps for more than this part of its time, unless it is busy. */
#define LEAST_SLEEP 0.02

static uint64_t move(uint64_t ns[VP_VCPU_STATES], enum vp_vcpu_state from, enum vp_vcpu_state to,
		     double part)
{
	uint64_t moved = MIN((uint64_t)(part * (double)ns[from]), ns[from]);
	ns[from] -= moved;
	ns[to] += moved;
	return moved;
}

/* Moves a part of one state's time to another, and returns how much that was. */
static uint64_t move_all(const struct vp_times *times, struct vp_vcpu_times *vcpu,
			 enum vp_vcpu_state from, enum vp_vcpu_state to, double part)
{
	for (unsigned i = 0; part > 0 && i < times->slice_count; i++)
		move(vcpu->slices[i], from, to, part);
	return move(vcpu->ns, from, to, part);
}

static double guest_period_of(const struct vp_vm_account *vm)
{
	return (double)vm->use[VP_SHARE_GUEST_KERNEL].period +
	       (double)vm->use[VP_SHARE_GUEST_USER].period;
}

static bool sees_both_sides(const struct vp_accounting *accounting)
{
	return accounting->sees_guests && accounting->sees_host && accounting->sees_kernel &&
	       accounting->sees_user && !accounting->hides_host_in_guest;
}

static bool divide_by_samples(const struct vp_times *times, struct vp_vm_times *vm)
{
	double in_guests = guest_period_of(vm->vm),
	       on_host = (double)vm->vm->use[VP_SHARE_VCPU].period;
	if (!sees_both_sides(times->accounting) || in_guests + on_host <= 0)
		return false;
	double attributed = 0;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		attributed += (double)vcpu->thread->in_guest.period;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus) {
		/* The samples of a later boot may not say whose thread they were taken on, and a
		 * quiet vCPU may have none. */
		bool by_thread = attributed >= in_guests &&
				 (vcpu->thread->in_guest.period || vcpu->thread->use.period);
		double guest = by_thread ? (double)vcpu->thread->in_guest.period : in_guests;
		double host = by_thread ? (double)vcpu->thread->use.period : on_host;
		move_all(times, vcpu, VP_VCPU_HOST, VP_VCPU_GUEST, guest / (guest + host));
	}
	return true;
}

/* The scheduler counts a guest's time by its ticks, which also fall where perf takes no samples. */
static bool divide_by_ticks(const struct vp_times *times, struct vp_vm_times *vm)
{
	bool is_counted = false;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		is_counted |= vcpu->guest_ns.is_known;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus)
		if (is_counted && vcpu->thread->ran_ns.value)
			move_all(times, vcpu, VP_VCPU_HOST, VP_VCPU_GUEST,
				 (double)vcpu->guest_ns.value / (double)vcpu->thread->ran_ns.value);
	return is_counted;
}

/* A clock cannot sample where KVM handles an exit with interrupts off, and arm64 reports all of
 * KVM_RUN as the guest's. The samples' times are divided anew as the vCPUs' are. */
static void correct_samples(const struct vp_times *times, struct vp_vm_times *vm)
{
	const struct vp_accounting *accounting = times->accounting;
	struct vp_vm_account *account = vp_accounting_machine(accounting, vm->vm->pid);
	struct vp_use *use = account->use;
	uint64_t in_guest = use[VP_SHARE_GUEST_KERNEL].ns + use[VP_SHARE_GUEST_USER].ns,
		 all = in_guest + use[VP_SHARE_VCPU].ns;
	double guest = 0, host = 0;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus) {
		guest += (double)vcpu->ns[VP_VCPU_GUEST];
		host += (double)vcpu->ns[VP_VCPU_HOST];
	}
	if (!in_guest || guest + host <= 0 || !accounting->sees_host ||
	    !(accounting->counts_time || accounting->hides_host_in_guest))
		return;
	double kept = MIN((double)all * guest / (guest + host) / (double)in_guest, 1);
	for (unsigned share = 0; share < VP_SHARE_VCPU; share++) {
		use[share].ns = (uint64_t)(kept * (double)use[share].ns);
		all -= use[share].ns;
	}
	account->hidden_host_ns = vp_sub_sat(all, use[VP_SHARE_VCPU].ns);
	use[VP_SHARE_VCPU].ns = all;
	vm->samples_hide_host = false;
}

/* Returns the part of a vCPU's time in the guest in which that was idle. A guest whose halts are
 * exits has samples there too, but only of the moments around an exit. */
static double idle_part_of(const struct vp_times *times, const struct vp_vm_times *vm,
			   const struct vp_vcpu_times *vcpu)
{
	const struct vp_thread_account *thread = vcpu->thread;
	bool keeps_cpu = vm->vm->halts_in_guest ||
			 (double)vcpu->ns[VP_VCPU_ASLEEP] < LEAST_SLEEP * (double)times->window_ns;
	double idle =
		(double)thread->polling_period + (keeps_cpu ? (double)thread->halted_period : 0);
	double working = thread->in_guest.period ? 1 - idle / (double)thread->in_guest.period : 1;
	/* A halted CPU counts no cycles. */
	if (vm->vm->halts_in_guest && !times->accounting->counts_time && vcpu->ns[VP_VCPU_GUEST])
		working *= MIN((double)thread->in_guest.ns / (double)vcpu->ns[VP_VCPU_GUEST], 1);
	return 1 - working;
}

static void find_idle_time(const struct vp_times *times, struct vp_vm_times *vm)
{
	const struct vp_accounting *accounting = times->accounting;
	bool is_known = !vm->vm->ran_unsampled &&
			(accounting->counts_time ? vm->vm->knows_idle : accounting->has_time);
	if (vm->vm->halts_in_guest && !is_known) {
		vm->has_guest_time = false;
		vm->hides_idle = true;
		VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus)
			move_all(times, vcpu, VP_VCPU_GUEST, VP_VCPU_HOST, 1);
		return;
	}
	vm->idle_in_guest_ns.is_known = vm->vm->knows_idle || vm->vm->halts_in_guest;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus)
		vm->idle_in_guest_ns.value += move_all(times, vcpu, VP_VCPU_GUEST, VP_VCPU_ASLEEP,
						       idle_part_of(times, vm, vcpu));
}

void vp_guest_time_divide(struct vp_times *times, struct vp_vm_times *vm)
{
	/* A trace that lacks some of the exits must not decide. */
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus)
		move_all(times, vcpu, VP_VCPU_GUEST, VP_VCPU_HOST, !vm->has_guest_time);
	if (!vm->has_guest_time && divide_by_samples(times, vm)) {
		vm->has_guest_time = true;
	} else if (vm->has_guest_time || divide_by_ticks(times, vm)) {
		vm->has_guest_time = true;
		correct_samples(times, vm);
	}
	if (vm->has_guest_time || vm->vm->halts_in_guest)
		find_idle_time(times, vm);
}
