#include "host/analysis/cpu_time.h"

/* Fewer samples than this do not give a speed. */
#define LEAST_SAMPLES 5
/* The host's idle time is counted in steps of 10 ms. */
#define LEAST_BUSY_TIME (200 * VP_MS)

/* Some time on a CPU, and the cycles that were sampled in it. */
struct speed {
	double ns, cycles, samples;
};

struct vm_speeds {
	struct speed vcpus, others;
};

static void add(struct speed *speed, const struct vp_use *use)
{
	speed->cycles += (double)use->period;
	speed->samples += (double)use->samples;
}

static double ns_a_cycle(const struct speed *speed, double otherwise)
{
	return speed && speed->ns > 0 && speed->cycles > 0 ? speed->ns / speed->cycles : otherwise;
}

/* A vCPU that was plugged in later has no counters, so its time is among the other threads'. */
static void move_to_others(struct vm_speeds *speeds, const struct vp_thread_account *vcpu)
{
	struct speed moved = { 0 };
	add(&moved, &vcpu->use);
	add(&moved, &vcpu->in_guest);
	speeds->vcpus.cycles -= moved.cycles;
	speeds->vcpus.samples -= moved.samples;
	add(&speeds->others, &vcpu->use);
	add(&speeds->others, &vcpu->in_guest);
}

/* Returns the time of one VM's vCPUs, and of its other threads, by the VM's account. */
static GHashTable *measure_vms(const struct vp_accounting *accounting)
{
	GHashTable *speeds = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	VP_EACH(struct vp_vm_account, vm, accounting->vms) {
		struct vm_speeds *of_vm = g_new0(struct vm_speeds, 1);
		add(&of_vm->vcpus, &vm->use[VP_SHARE_GUEST_KERNEL]);
		add(&of_vm->vcpus, &vm->use[VP_SHARE_GUEST_USER]);
		add(&of_vm->vcpus, &vm->use[VP_SHARE_VCPU]);
		of_vm->others.ns =
			accounting->samples_some_cpus ? 0 : (double)vm->other_threads_ns.value;
		g_hash_table_insert(speeds, vm, of_vm);
	}
	VP_EACH(const struct vp_thread_account, thread, accounting->threads.all) {
		struct vm_speeds *of_vm = g_hash_table_lookup(speeds, thread->vm);
		if (of_vm && thread->is_vcpu && thread->ran_ns.is_known)
			of_vm->vcpus.ns +=
				thread->vm->ran_unsampled ? 0 : (double)thread->ran_ns.value;
		else if (of_vm && thread->is_vcpu)
			move_to_others(of_vm, thread);
		else if (of_vm && thread->pid == thread->vm->pid)
			add(&of_vm->others, &thread->use);
	}
	return speeds;
}

/* A vCPU that halts without an exit has its CPU all the time, but takes no cycles meanwhile. */
static struct speed measure_host(const struct vp_accounting *accounting, GHashTable *speeds,
				 struct vp_figure busy_ns)
{
	struct speed host = { .ns = (double)busy_ns.value }, vms = { 0 };
	add(&host, &accounting->all);
	const struct vp_thread_account *idle = vp_accounting_thread(accounting, 0);
	host.cycles -= idle ? (double)idle->use.period : 0;
	host.samples -= idle ? (double)idle->use.samples : 0;
	VP_EACH(const struct vp_vm_account, vm, accounting->vms) {
		struct speed *vcpus = &((struct vm_speeds *)g_hash_table_lookup(speeds, vm))->vcpus;
		if (vm->halts_in_guest) {
			host = (struct speed){ host.ns - vcpus->ns, host.cycles - vcpus->cycles,
					       host.samples - vcpus->samples };
			vcpus->ns = 0;
		} else if (vcpus->ns > 0 && vcpus->cycles > 0) {
			vms = (struct speed){ vms.ns + vcpus->ns, vms.cycles + vcpus->cycles,
					      vms.samples + vcpus->samples };
		}
	}
	bool sees_all = busy_ns.is_known && accounting->sees_other_programs &&
			!accounting->samples_some_cpus;
	return sees_all && (host.ns >= (double)LEAST_BUSY_TIME || vms.samples < LEAST_SAMPLES)
		       ? host
		       : vms;
}

static uint64_t set_time(struct vp_use *use, double ns_a_count)
{
	use->ns = (uint64_t)MIN((double)use->period * ns_a_count + 0.5, 0x1p62);
	return use->ns;
}

void vp_cpu_time_calibrate(struct vp_accounting *accounting, struct vp_figure busy_ns)
{
	if (!accounting->counts_cycles || !accounting->sees_guests || !accounting->sees_host ||
	    !accounting->sees_kernel || !accounting->sees_user)
		return;
	g_autoptr(GHashTable) speeds = measure_vms(accounting);
	const struct speed host = measure_host(accounting, speeds, busy_ns);
	double mean = ns_a_cycle(&host, 0);
	if (host.samples < LEAST_SAMPLES || mean <= 0)
		return;
	accounting->has_time = true;
	set_time(&accounting->all, mean);
	VP_EACH(struct vp_vm_account, vm, accounting->vms) {
		const struct vm_speeds *of_vm = g_hash_table_lookup(speeds, vm);
		set_time(&vm->agent, ns_a_cycle(&of_vm->vcpus, mean));
		vm->total.ns = 0;
		for (unsigned share = 0; share <= VP_SHARE_VCPU; share++)
			vm->total.ns += set_time(&vm->use[share], ns_a_cycle(&of_vm->vcpus, mean));
	}
	VP_EACH(struct vp_thread_account, thread, accounting->threads.all) {
		const struct vm_speeds *of_vm = g_hash_table_lookup(speeds, thread->vm);
		const struct speed *own = !of_vm || thread->pid != thread->vm->pid ? NULL
					  : thread->is_vcpu			   ? &of_vm->vcpus
										   : &of_vm->others;
		set_time(&thread->in_guest, ns_a_cycle(own, mean));
		set_time(&thread->use, ns_a_cycle(own, mean));
		if (of_vm && !thread->is_vcpu) {
			thread->vm->use[thread->is_vhost ? VP_SHARE_VHOST : VP_SHARE_OTHER].ns +=
				thread->use.ns;
			thread->vm->total.ns += thread->use.ns;
		}
	}
}

double vp_ns_a_count(const struct vp_accounting *accounting, const struct vp_vm_account *vm,
		     bool in_guest)
{
	struct speed speed = { 0 };
	for (unsigned share = 0; vm && share < VP_SHARES; share++)
		if (in_guest == (share < VP_SHARE_VCPU)) {
			speed.ns += (double)vm->use[share].ns;
			add(&speed, &vm->use[share]);
		}
	if (vm)
		speed.ns += (in_guest ? 1 : -1) * (double)vm->hidden_host_ns;
	const struct speed all = { (double)accounting->all.ns, (double)accounting->all.period, 0 };
	return speed.cycles > 0 ? speed.ns / speed.cycles : ns_a_cycle(&all, 0);
}
