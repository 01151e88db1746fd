/* The rules on threads that wait for a CPU. Each needs a guest that is held up, and a cause that
 * explains most of that. */
#include "host/base/words.h"
#include "host/findings/code_match.h"
#include "host/findings/table.h"

#define WANTS "%.0f%% of the time that its vCPUs want to run"
#define WAITS "waits for a CPU for " WANTS
#define OVERLOADED "its CPUs have more work than they can do, so move load off them"

/* The largest of several is named only if it explains this many percent of the wait. */
#define WORTH_NAMING 20
/* A wait that no samples explain is still a finding if it is this much of a vCPU's time. A trace
 * shows whom a vCPU waited behind, so what it leaves unexplained is the time to wake a CPU. */
#define SURELY_HELD_UP 0.4
/* No version of cgroups has a lower weight as its default. */
#define DEFAULT_SHARES 100
/* A remedy lists a command for each vCPU up to this many, and otherwise loops over them. */
#define VCPUS_LISTED 2

/* An I/O thread is starved if it waits for the first part of the time and for twice as long as it
 * runs. It is also starved if it waits for the second part and all but always wants a CPU, as
 * beside one busy neighbour. Less waiting is usual for a thread that wakes often on a busy host. */
#define STARVED 0.3
#define STARVED_IF_SATURATED 0.4
#define SATURATED 0.9
/* An idle guest makes fewer requests and packets a second than this. */
#define LEAST_REQUESTS 2
#define LEAST_PACKETS 20
/* A guest waits for its I/O threads only while a vCPU sleeps. These are parts of one vCPU. */
#define ASLEEP_IF_STARVED 0.15
#define ASLEEP_IF_SATURATED 0.5

/* Many vCPUs that are each held up a little do not add up to a slow guest. A vCPU that is preempted
 * in its idle loop loses nothing. */
static bool is_held_up(const struct vp_figures *f, double wait)
{
	double lost =
		wait * (f->idle_in_guest > 0 ? f->running / (f->running + f->idle_in_guest) : 1);
	return vp_stands_out(f, lost, f->demand) && vp_stands_out(f, lost * f->worst_part, 0);
}

/* Whoever manages a cgroup would set its quota again, so the remedy goes through that manager. */
static void lift_quota(const struct vp_figures *f, struct vp_vm_finding *finding,
		       const char *cgroup)
{
	g_autofree char *name = g_path_get_basename(cgroup);
	const char *setting = g_str_has_prefix(name, "vcpu")	   ? "vcpu_quota"
			      : !strcmp(name, "emulator")	   ? "emulator_quota"
			      : g_str_has_prefix(name, "iothread") ? "iothread_quota"
			      : !strcmp(name, "libvirt") || g_str_has_suffix(name, ".libvirt-qemu")
				      ? "global_quota"
				      : NULL;
	if (setting && vp_remedy_virsh(finding, f->vm, "schedinfo", "--live --set %s=-1", setting))
		return;
	if (g_str_has_suffix(name, ".slice") || g_str_has_suffix(name, ".scope") ||
	    g_str_has_suffix(name, ".service")) {
		vp_remedy(finding, "systemctl set-property --runtime %s CPUQuota=",
			  vp_shell_word(finding, name));
		return;
	}
	bool is_version_1 = g_str_has_prefix(cgroup, "/sys/fs/cgroup/cpu/");
	g_autofree char *file =
		g_build_filename(cgroup, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", NULL);
	vp_remedy(finding, "echo %s > %s", is_version_1 ? "-1" : "max",
		  vp_shell_word(finding, file));
}

void vp_judge_quota(const struct vp_figures *f, struct vp_judging *j)
{
	if (!is_held_up(f, f->quota))
		return;
	struct vp_vm_finding *finding =
		vp_found(j, f->quota, "%s for " WANTS "%s",
			 f->quota_is_counted ? "is throttled by a CPU quota" : "waits on idle CPUs",
			 vp_percent_of(f->quota, f->demand),
			 f->quota_is_counted ? "" : ", as it does when a CPU quota throttles it");
	const char *cgroup = vp_instance_text(f->vm, VP_COUNTER_QUOTA_CGROUP);
	double cpus = vp_instance_last(f->vm, VP_COUNTER_QUOTA) /
		      vp_instance_last(f->vm, VP_COUNTER_QUOTA_PERIOD);
	if (!cgroup || !isfinite(cpus)) {
		vp_say(&finding->advice,
		       "raise the quota with 'virsh schedinfo' or in the cpu.max of "
		       "its cgroup or of one above it, such as machine.slice");
		return;
	}
	vp_say(&finding->cause, "the cgroup %s may use %.0f%% of one CPU", cgroup, 100 * cpus);
	vp_say(&finding->advice, "raise or lift that quota");
	lift_quota(f, finding, cgroup);
}

/* Returns whether the host has idle CPUs for all that the vCPUs want, and the remedy moves them. */
static bool move_vcpus(const struct vp_figures *f, struct vp_vm_finding *finding)
{
	double known = vp_instance_value(f->vm, VP_COUNTER_VCPUS);
	unsigned vcpus = known > 0 ? (unsigned)known : 0;
	/* A VM that is only in its own way keeps the CPUs that it has, and needs more for its wait.
	 */
	const GPtrArray *threads = vp_instance_list(f->vm, VP_SCOPE_VCPU);
	const char *kept = f->wait_cause == VP_WAIT_ITSELF && threads->len
				   ? vp_setting(threads->pdata[0], VP_COUNTER_VCPU_CPUS)
				   : "";
	g_autofree char *idle = vp_idle_cpus(
		f, (unsigned)ceil((kept[0] ? f->behind : f->demand) / f->window - 0.1), vcpus);
	g_autofree char *cpus = idle ? g_strconcat(kept, kept[0] ? "," : "", idle, NULL) : NULL;
	if (!cpus || !vp_remedy_virsh(finding, f->vm, "vcpupin", "%s %s --live",
				      vcpus > VCPUS_LISTED ? "$n" : "0", cpus))
		return false;
	if (vcpus > VCPUS_LISTED)
		vp_say(&finding->remedy, "for n in $(seq 0 %u); do %s; done", vcpus - 1,
		       finding->remedy);
	for (unsigned vcpu = 1; vcpus <= VCPUS_LISTED && vcpu < vcpus; vcpu++)
		vp_remedy_virsh(finding, f->vm, "vcpupin", "%u %s --live", vcpu, cpus);
	return true;
}

/* libvirt moves vhost threads along with the main loop. It names its iothreads after their ids. */
static void move_thread(struct vp_vm_finding *finding, const struct vp_instance *vm,
			const struct vp_instance *thread, const char *cpus)
{
	const char *name = vp_instance_name(thread);
	guint64 id;
	if (g_strcmp0(vp_instance_text(thread, VP_COUNTER_THREAD_ROLE), "iothread") != 0
		    ? vp_remedy_virsh(finding, vm, "emulatorpin", "%s --live", cpus)
		    : g_str_has_prefix(name, "iothread") &&
			      g_ascii_string_to_unsigned(name + strlen("iothread"), 10, 1,
							 UINT32_MAX, &id, NULL) &&
			      vp_remedy_virsh(finding, vm, "iothreadpin", "%" PRIu64 " %s --live",
					      id, cpus))
		return;
	double tid = vp_instance_last(thread, VP_COUNTER_THREAD_TID);
	if (tid > 0)
		vp_remedy(finding, "taskset -cp %s %.0f", cpus, tid);
}

static void move_busiest_thread(const struct vp_figures *f, struct vp_vm_finding *finding,
				const struct vp_instance *vm)
{
	g_autofree char *cpus = vp_idle_cpus(f, 1, 2);
	const GPtrArray *threads = vp_instance_list(vm, VP_SCOPE_THREAD);
	VP_EACH(const struct vp_instance, thread, threads)
		if (cpus && !finding->remedy &&
		    vp_instance_value(thread, VP_COUNTER_THREAD_RUN) >=
			    vp_instance_value(vm, VP_COUNTER_THREAD_RUN))
			move_thread(finding, vm, thread, cpus);
}

/* A guest that does I/O flat out keeps its I/O threads as busy as its vCPUs. If together they get
 * most of a CPU for each vCPU, and the host has none to spare, nothing is set up wrongly. */
static bool fills_the_host_with_io(const struct vp_figures *f)
{
	double io = fmax(vp_instance_rate(f->vm, VP_COUNTER_NET_PACKETS),
			 vp_instance_rate(f->vm, VP_COUNTER_DISK_REQUESTS));
	double used = f->running + vp_instance_value(f->vm, VP_COUNTER_VMM_CPU);
	g_autofree char *idle = vp_idle_cpus(f, 1, 1);
	return !idle && io >= 50 &&
	       used >= 0.6 * vp_instance_value(f->vm, VP_COUNTER_VCPUS) * f->window;
}

void vp_judge_crowding(const struct vp_figures *f, struct vp_judging *j)
{
	if (f->wait_cause != VP_WAIT_ITSELF || !is_held_up(f, f->behind) ||
	    fills_the_host_with_io(f))
		return;
	struct vp_vm_finding *finding =
		vp_found(j, f->behind, WAITS, vp_percent_of(f->behind, f->demand));
	bool are_vcpus = f->culprit->kind == VP_PARTY_VCPUS;
	vp_say(&finding->cause, "it is mostly behind its own threads%s",
	       are_vcpus ? ", the other vCPUs" : " for I/O and emulation");
	if (are_vcpus) {
		vp_say(&finding->advice,
		       "give it more host CPUs with 'virsh vcpupin', or fewer vCPUs");
		move_vcpus(f, finding);
	} else {
		vp_say(&finding->advice,
		       "move those to other CPUs with 'virsh iothreadpin' and 'virsh emulatorpin'");
		move_busiest_thread(f, finding, f->vm);
	}
}

/* Returns whether a low weight explains why it loses against another VM. */
static bool raise_shares(const struct vp_figures *f, struct vp_vm_finding *finding,
			 const struct vp_instance *other)
{
	double own = vp_instance_last(f->vm, VP_COUNTER_CPU_SHARES),
	       others = vp_instance_last(other, VP_COUNTER_CPU_SHARES);
	double fair = isnan(others) ? DEFAULT_SHARES : others;
	if (!(own > 0 && 2 * own <= fair))
		return false;
	vp_say(&finding->cause, "%s, against which it has a cpu_shares of only %.0f",
	       finding->cause, own);
	vp_say(&finding->advice, "raise its weight, or pin the two VMs to different CPUs");
	vp_remedy_virsh(finding, f->vm, "schedinfo", "--live --set cpu_shares=%.0f", fair);
	return true;
}

static void advise_against_vm(const struct vp_figures *f, struct vp_vm_finding *finding)
{
	const struct vp_instance *other =
		f->culprit->vm && f->rollup ? vp_rollup_get(f->rollup, f->culprit->vm->pid) : NULL;
	if (f->culprit->kind == VP_PARTY_VMM) {
		vp_say(&finding->advice,
		       "move that VM's I/O and emulator threads to other CPUs with "
		       "'virsh iothreadpin' and 'virsh emulatorpin'");
		move_busiest_thread(f, finding, other);
	} else if (!raise_shares(f, finding, other)) {
		vp_say(&finding->advice,
		       "pin the two VMs to different CPUs with 'virsh vcpupin', or "
		       "move one to another host");
		move_vcpus(f, finding);
	}
}

/* A weight or a nice value counts only among the threads of one cgroup, so neither would help. */
static void advise_against_program(const struct vp_figures *f, struct vp_vm_finding *finding)
{
	g_autofree char *pid = g_strdup_printf("%u", f->culprit->pid);
	const struct vp_instance *process = vp_instance_find(f->host, VP_SCOPE_HOST_PROCESS, pid);
	const char *unit = vp_instance_text(process, VP_COUNTER_PROCESS_UNIT),
		   *policy = vp_instance_text(process, VP_COUNTER_PROCESS_POLICY);
	bool is_service =
		unit && g_str_has_suffix(unit, ".service") && !g_str_has_prefix(unit, "user@");
	g_autofree char *cpus = vp_idle_cpus(f, 1, 4);
	if (process)
		vp_say(&finding->cause, "%s, which is pid %s%s%s", finding->cause, pid,
		       unit && unit[0] ? " in " : "", unit ? unit : "");
	vp_say(&finding->advice, "move that program to other CPUs%s", cpus ? "" : ", or limit it");
	if (policy && policy[0]) {
		vp_say(&finding->cause, "%s and has the real-time policy %s", finding->cause,
		       policy);
		vp_say(&finding->advice, "give that program the normal policy%s",
		       cpus ? " and other CPUs" : "");
		vp_remedy(finding, "chrt --all-tasks --other --pid 0 %s", pid);
	}
	if (cpus && is_service)
		vp_remedy(finding, "systemctl set-property --runtime %s AllowedCPUs=%s",
			  vp_shell_word(finding, unit), cpus);
	else if (cpus)
		vp_remedy(finding, "taskset -acp %s %s", cpus, pid);
	else if (is_service && !finding->remedy && !vp_is_infrastructure(unit))
		vp_remedy(finding, "systemctl set-property --runtime %s CPUQuota=10%%",
			  vp_shell_word(finding, unit));
	if (!finding->remedy)
		vp_say(&finding->advice,
		       "move that program to other CPUs with 'taskset -acp CPUS %s', or lower its "
		       "priority",
		       pid);
}

static void blame_one(const struct vp_figures *f, struct vp_vm_finding *finding, double its_share)
{
	finding->neighbour = f->culprit;
	vp_say(&finding->cause, "%s%.0f%% of that is behind %s", f->has_switches ? "" : "about ",
	       its_share, f->culprit->name);
	if (f->culprit->kind == VP_PARTY_VCPUS || f->culprit->kind == VP_PARTY_VMM) {
		advise_against_vm(f, finding);
	} else if (f->culprit->kind == VP_PARTY_PROGRAM) {
		advise_against_program(f, finding);
	} else {
		vp_say(&finding->advice, "%s",
		       f->culprit->remedy
			       ? f->culprit->remedy
			       : "that is a thread of the host's kernel, and 'perf report' "
				 "shows what it works on");
		if (move_vcpus(f, finding))
			vp_say(&finding->advice, "%s, or move the vCPUs to idle CPUs",
			       finding->advice);
	}
}

void vp_judge_neighbours(const struct vp_figures *f, struct vp_judging *j)
{
	double its_share = vp_percent_of(f->behind_culprit, f->behind);
	bool is_surely_held_up =
		!f->has_switches && f->behind * f->worst_part >= SURELY_HELD_UP * f->window;
	if (f->wait_cause == VP_WAIT_ITSELF || !is_held_up(f, f->behind) ||
	    (f->wait_cause == VP_WAIT_UNEXPLAINED && !is_surely_held_up))
		return;
	struct vp_vm_finding *finding =
		vp_found(j, f->behind, WAITS, vp_percent_of(f->behind, f->demand));
	if (!f->culprit) {
		vp_say(&finding->advice, "record the whole host with --exits to see behind whom");
		return;
	}
	/* Only the kernel's threads for interrupts make this a symptom of those. */
	if (!vp_words_match("*/ksoftirqd */irq */napi", f->culprit->name) ||
	    f->culprit->kind != VP_PARTY_KERNEL)
		finding->follows = 0;
	if (f->wait_cause != VP_WAIT_NEIGHBOURS) {
		blame_one(f, finding, its_share);
		return;
	}
	if (its_share < WORTH_NAMING)
		vp_say(&finding->cause, "it is behind many others");
	else
		vp_say(&finding->cause,
		       "it is behind several others, of which the largest is %s with %.0f%%",
		       f->culprit->name, its_share);
	vp_say(&finding->advice, OVERLOADED);
	move_vcpus(f, finding);
}

/* A guest spins for as long as the vCPU that it waits for is off its CPU. Whatever preempts that
 * vCPU has had its finding by now, and its remedy serves here too. */
void vp_judge_spinning(const struct vp_figures *f, struct vp_judging *j)
{
	static const struct vp_code_patterns spins = {
		.kernel = "*queued_spin_lock_slowpath queued_*_lock_slowpath osq_lock "
			  "*spin_on_owner kvm_wait "
			  "smp_call_function_many* smp_call_function_single multi_cpu_stop",
		.user = "s_lock perform_spin_delay pthread_spin_lock ut_delay* gomp_*barrier_wait* "
			"SpinPause",
	};
	const struct vp_vm_finding *wait = NULL;
	VP_EACH(const struct vp_vm_finding, other, j->verdict->findings)
		wait = wait && wait->lost_ns >= other->lost_ns ? wait : other;
	if (!wait || !(vp_instance_value(f->vm, VP_COUNTER_VCPUS) > 1))
		return;
	struct vp_hot_match hot = vp_hot_match(f, &spins);
	/* KVM counts the hypercall with which a guest yields to the preempted target of an IPI. It
	 * has no counter of PAUSE exits. */
	double yields = fmax(vp_instance_value(f->vm, VP_COUNTER_YIELDS), 0),
	       spun = hot.ns + f->on_host * yields / MAX(f->exits, MAX(yields, 1));
	if (!vp_stands_out(f, spun, 2 * f->running)) {
		if (!f->is_traced && !vp_has_function_names(f))
			vp_unexamined(j, "it takes the guest's names or --exits to see whether it "
					 "spins while a vCPU waits");
		return;
	}
	struct vp_vm_finding *finding = vp_found(
		j, spun + (double)wait->lost_ns, "spins for %.0f%% of its running time%s%.80s",
		vp_percent_of(spun, f->running), hot.hottest ? ", most of all in " : "",
		hot.hottest ? hot.hottest : "");
	vp_say(&finding->cause,
	       "the vCPU that holds a lock or has to answer an IPI is preempted, since it %s",
	       wait->evidence);
	vp_say(&finding->advice, "give each vCPU a host CPU of its own");
	finding->remedy = g_strdup(wait->remedy);
	finding->neighbour = wait->neighbour;
}

static char *describe_thread(const struct vp_instance *thread, const char *role)
{
	return !strcmp(role, "main") ? g_strdup("QEMU's main loop")
				     : g_strdup_printf("its thread %s", vp_instance_name(thread));
}

static void explain_starved(const struct vp_figures *f, struct vp_vm_finding *finding,
			    const struct vp_instance *thread)
{
	const char *cgroup = vp_instance_text(thread, VP_COUNTER_THREAD_QUOTA_CGROUP);
	if (cgroup && 2 * vp_instance_rate(thread, VP_COUNTER_THREAD_THROTTLED) >=
			      vp_instance_rate(thread, VP_COUNTER_THREAD_WAIT)) {
		vp_say(&finding->cause, "the CPU quota of the cgroup %s throttles it", cgroup);
		vp_say(&finding->advice, "raise or lift that quota");
		lift_quota(f, finding, cgroup);
		return;
	}
	const char *allowed = vp_instance_text(thread, VP_COUNTER_THREAD_CPUS);
	vp_say(&finding->cause, "other threads take the CPUs that it may use%s%s",
	       allowed ? ", " : "", allowed ? allowed : "");
	vp_say(&finding->advice, "move it to CPUs that have room");
	g_autofree char *cpus = vp_idle_cpus(f, 1, 2);
	if (cpus)
		move_thread(finding, f->vm, thread, cpus);
}

/* Returns whether the guest does I/O that threads of that role serve, or whether that is unknown.
 * The main loop also works for libvirt and for the profiler's channel, and no guest waits for that.
 */
static bool serves_io(const struct vp_figures *f, const char *role)
{
	const GPtrArray *disks = vp_instance_list(f->vm, VP_SCOPE_DISK),
			*interfaces = vp_instance_list(f->vm, VP_SCOPE_INTERFACE);
	bool is_main = !strcmp(role, "main"), is_vhost = !strcmp(role, "vhost");
	double requests = 0, packets = 0;
	VP_EACH(const struct vp_instance, disk, disks) {
		const char *iothread = vp_instance_text(disk, VP_COUNTER_DISK_IOTHREAD);
		if (!is_vhost && (!iothread || is_main == !iothread[0]))
			requests += vp_instance_rate(disk, VP_COUNTER_DISK_REQUESTS);
	}
	VP_EACH(const struct vp_instance, interface, interfaces)
		if (!g_strcmp0(vp_instance_text(interface, VP_COUNTER_NET_BACKEND),
			       is_vhost ? "vhost" : "vmm") &&
		    (is_main || is_vhost))
			packets += vp_instance_rate(interface, VP_COUNTER_NET_PACKETS);
	return !(requests < LEAST_REQUESTS && packets < LEAST_PACKETS);
}

/* An iothread polls while it has requests, so that it is busy proves nothing. A vhost thread that
 * is saturated is the network's finding. */
static void judge_thread(const struct vp_figures *f, struct vp_judging *j,
			 const struct vp_instance *thread, double asleep)
{
	const char *role = vp_instance_text(thread, VP_COUNTER_THREAD_ROLE);
	double runs = vp_instance_rate(thread, VP_COUNTER_THREAD_RUN) / VP_SECOND,
	       waits = vp_instance_rate(thread, VP_COUNTER_THREAD_WAIT) / VP_SECOND;
	bool always_wants_cpu = runs + waits >= SATURATED;
	bool is_starved = asleep >= ASLEEP_IF_STARVED &&
			  ((waits >= STARVED && waits >= 2 * runs) ||
			   (waits >= STARVED_IF_SATURATED && always_wants_cpu));
	bool is_saturated =
		!g_strcmp0(role, "main") && always_wants_cpu && asleep >= ASLEEP_IF_SATURATED;
	if (!role || !(is_starved || is_saturated) || !serves_io(f, role))
		return;
	g_autofree char *name = describe_thread(thread, role);
	struct vp_vm_finding *finding = vp_found(
		j, MIN(MIN(is_starved ? waits : runs, asleep), 1) * f->window,
		"waits for %s, which runs for %.0f%% of the time and waits for a CPU for %.0f%%",
		name, vp_percent_of(runs, 1), vp_percent_of(waits, 1));
	vp_say(&finding->instance, "%s", vp_instance_name(thread));
	if (is_starved) {
		explain_starved(f, finding, thread);
		return;
	}
	vp_say(&finding->cause, "that one thread serves every device without an iothread or vhost");
	vp_say(&finding->advice,
	       "give its virtio disks an iothread and its interfaces vhost, which "
	       "takes effect when the VM is next started");
	if (!vp_instance_find(f->vm, VP_SCOPE_THREAD, "iothread1"))
		vp_remedy_virt_xml(finding, f->vm, "--edit --iothreads 1");
	vp_remedy_virt_xml(finding, f->vm, "--edit target.bus=virtio --disk driver.iothread=1");
}

void vp_judge_io_threads(const struct vp_figures *f, struct vp_judging *j)
{
	const GPtrArray *threads = vp_instance_list(f->vm, VP_SCOPE_THREAD);
	double asleep = vp_instance_rate(f->vm, VP_COUNTER_ASLEEP) / VP_SECOND;
	/* Its vCPUs and its I/O threads then only take turns. */
	if (f->wait_cause == VP_WAIT_ITSELF && is_held_up(f, f->behind) &&
	    fills_the_host_with_io(f))
		return;
	VP_EACH(const struct vp_instance, thread, threads)
		judge_thread(f, j, thread, asleep);
}
