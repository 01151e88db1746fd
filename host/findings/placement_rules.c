/* The rules on where the vCPUs run: far from their RAM, on a busy core, under interrupts, or on
 * CPUs that the host itself only borrows. */
#include "host/base/words.h"
#include "host/findings/table.h"

/* No counter tells these two costs without a PMU, so they are what is usual: a far node makes a
 * server a fifth slower, and two threads of one core do a third more work than one. */
#define COST_OF_FAR_RAM 0.2
#define COST_OF_SHARED_CORE 0.35
/* RAM that is spread evenly over two nodes stays below this. */
#define MOSTLY_FAR 0.75
/* A VM's own packet passes the host's softirq at the tap, the bridge and the NIC. */
#define PASSES_A_PACKET 3
#define BYTES_A_PACKET 1000

/* The time that one vCPU ran on one of the host's CPUs. */
struct stay {
	const struct vp_instance *vcpu, *cpu;
	double ns;
};

static const struct vp_instance *host_cpu(const struct vp_figures *f, double number)
{
	char name[24];
	g_snprintf(name, sizeof(name), "%.0f", number);
	return vp_instance_find(f->host, VP_SCOPE_HOST_CPU, name);
}

static void add_stay(GPtrArray *stays, guint first, struct stay stay)
{
	for (guint i = first; i < stays->len; i++)
		if (((struct stay *)stays->pdata[i])->cpu == stay.cpu) {
			((struct stay *)stays->pdata[i])->ns += stay.ns;
			return;
		}
	g_ptr_array_add(stays, g_memdup2(&stay, sizeof(stay)));
}

/* Returns nothing for a VM that ran too little for any finding. The caller frees the array. */
static GPtrArray *stays_of(const struct vp_figures *f)
{
	GPtrArray *stays = g_ptr_array_new_with_free_func(g_free);
	if (!vp_stands_out(f, f->running, 0))
		return stays;
	VP_EACH(const struct vp_instance, vcpu, vp_instance_list(f->vm, VP_SCOPE_VCPU)) {
		g_autoptr(GArray) steps = vp_instance_steps(vcpu, VP_COUNTER_RUN);
		for (guint i = 0, first = stays->len; i < steps->len; i++) {
			struct vp_span step = g_array_index(steps, struct vp_span, i);
			struct stay stay = {
				vcpu, host_cpu(f, vp_instance_value_in(vcpu, VP_COUNTER_CPU, step)),
				vp_instance_value_in(vcpu, VP_COUNTER_RUN, step)
			};
			if (stay.cpu && stay.ns > 0)
				add_stay(stays, first, stay);
		}
	}
	return stays;
}

static double busy_time(const struct vp_figures *f, const struct vp_instance *cpu)
{
	return MAX(f->window - vp_instance_value(cpu, VP_COUNTER_CPU_IDLE), 0);
}

/* The part of a counter of the stay's CPU that fell on the vCPU. */
static double share_of(const struct vp_figures *f, const struct stay *stay, double of_cpu)
{
	return fmax(of_cpu, 0) * stay->ns / fmax(busy_time(f, stay->cpu), stay->ns);
}

static void remedy_pin(const struct vp_figures *f, struct vp_vm_finding *finding,
		       const struct vp_instance *vcpu, const char *cpus)
{
	double index = vp_instance_last(vcpu, VP_COUNTER_VCPU_INDEX);
	if (isnan(index) ||
	    !vp_remedy_virsh(finding, f->vm, "vcpupin", "%.0f %s --live", index, cpus))
		vp_remedy(finding, "taskset -pc %s %s", cpus, vp_instance_name(vcpu));
}

static double bytes_on(const struct vp_figures *f, double node)
{
	char name[24];
	g_snprintf(name, sizeof(name), "%.0f", node);
	return fmax(vp_instance_last(vp_instance_find(f->vm, VP_SCOPE_NODE, name),
				     VP_COUNTER_NODE_BYTES),
		    0);
}

void vp_judge_far_ram(const struct vp_figures *f, struct vp_judging *j)
{
	double all = 0, ran = 0, far = 0;
	const struct vp_instance *fullest = NULL;
	VP_EACH(const struct vp_instance, node, vp_instance_list(f->vm, VP_SCOPE_NODE)) {
		double bytes = vp_instance_last(node, VP_COUNTER_NODE_BYTES);
		all += bytes;
		fullest =
			bytes <= vp_instance_last(fullest, VP_COUNTER_NODE_BYTES) ? fullest : node;
	}
	if (!(all > 0))
		return;
	g_autoptr(GPtrArray) stays = stays_of(f);
	const struct stay *longest = NULL;
	VP_EACH(const struct stay, stay, stays) {
		double node = vp_instance_last(stay->cpu, VP_COUNTER_CPU_NODE);
		if (isnan(node))
			return;
		ran += stay->ns;
		/* A guest whose vCPUs and RAM span nodes alike may well keep each near. */
		far += bytes_on(f, node) < (1 - MOSTLY_FAR) *
						   vp_instance_last(fullest, VP_COUNTER_NODE_BYTES)
			       ? stay->ns * (1 - bytes_on(f, node) / all)
			       : 0;
		longest = longest && longest->ns >= stay->ns ? longest : stay;
	}
	double lost = COST_OF_FAR_RAM * far;
	if (!longest || far < MOSTLY_FAR * ran || !vp_stands_out(f, lost, 0))
		return;
	double home = vp_instance_last(longest->cpu, VP_COUNTER_CPU_NODE);
	struct vp_vm_finding *finding = vp_found(
		j, lost, "runs far from its RAM, which usually costs a fifth of its speed");
	vp_say(&finding->cause,
	       "its vCPUs run on NUMA node %.0f, and %.0f%% of its RAM lies on node %s", home,
	       vp_percent_of(vp_instance_last(fullest, VP_COUNTER_NODE_BYTES), all),
	       vp_instance_name(fullest));
	vp_say(&finding->advice, "move its RAM, and keep it there with <numatune>");
	vp_remedy(finding, "migratepages %s %s %.0f", vp_instance_name(f->vm),
		  vp_instance_name(fullest), home);
}

/* Returns the time for which the other CPUs of a CPU's core were busy. */
static double siblings_time(const struct vp_figures *f, const struct vp_instance *cpu)
{
	double core = vp_instance_last(cpu, VP_COUNTER_CPU_CORE), busy = 0;
	VP_EACH(const struct vp_instance, other, vp_instance_list(f->host, VP_SCOPE_HOST_CPU))
		if (other != cpu && vp_instance_last(other, VP_COUNTER_CPU_CORE) == core)
			busy += busy_time(f, other);
	return MIN(busy, f->window);
}

/* Returns a CPU of an idle core on the same node as `near`, other than the first core. */
static const struct vp_instance *idle_core(const struct vp_figures *f,
					   const struct vp_instance *near)
{
	VP_EACH(const struct vp_instance, cpu, vp_instance_list(f->host, VP_SCOPE_HOST_CPU))
		if (vp_instance_last(cpu, VP_COUNTER_CPU_CORE) > 0 &&
		    vp_instance_value(cpu, VP_COUNTER_CPU_IDLE) > 0.9 * f->window &&
		    !islessgreater(vp_instance_last(cpu, VP_COUNTER_CPU_NODE),
				   vp_instance_last(near, VP_COUNTER_CPU_NODE)) &&
		    siblings_time(f, cpu) < 0.1 * f->window)
			return cpu;
	return NULL;
}

void vp_judge_smt(const struct vp_figures *f, struct vp_judging *j)
{
	g_autoptr(GPtrArray) stays = stays_of(f);
	const struct stay *worst = NULL;
	double shared = 0, most = 0;
	VP_EACH(const struct stay, stay, stays) {
		/* The scheduler spreads threads that it may move, and those stay nowhere for long.
		 */
		double own = stay->ns < f->window / 2
				     ? 0
				     : stay->ns * siblings_time(f, stay->cpu) / f->window;
		shared += own;
		worst = own > most ? stay : worst;
		most = MAX(most, own);
	}
	const struct vp_instance *free_cpu =
		worst && vp_stands_out(f, COST_OF_SHARED_CORE * shared, f->running)
			? idle_core(f, worst->cpu)
			: NULL;
	if (!free_cpu)
		return;
	struct vp_vm_finding *finding = vp_found(j, COST_OF_SHARED_CORE * shared,
						 "shares a core for %.0f%% of its running time, "
						 "which usually costs a third of its speed",
						 vp_percent_of(shared, f->running));
	vp_say(&finding->cause,
	       "a vCPU may only run on CPU %s, and the sibling of CPU %s is busy while the core of "
	       "CPU %s idles",
	       vp_setting(worst->vcpu, VP_COUNTER_VCPU_CPUS), vp_instance_name(worst->cpu),
	       vp_instance_name(free_cpu));
	vp_say(&finding->advice, "give each busy vCPU a core of its own");
	remedy_pin(f, finding, worst->vcpu, vp_instance_name(free_cpu));
}

/* What interrupts have taken from the VM, and on which CPU most. */
struct interruption {
	double ns, most_ns;
	const struct stay *worst;
	const struct vp_instance *line; /* the busiest on that CPU, or NULL */
};

static const struct vp_instance *busiest_line(const struct vp_figures *f,
					      const struct vp_instance *cpu)
{
	const struct vp_instance *busiest = NULL;
	VP_EACH(const struct vp_instance, line, vp_instance_list(f->host, VP_SCOPE_HOST_IRQ))
		if (host_cpu(f, vp_instance_last(line, VP_COUNTER_IRQ_CPU)) == cpu &&
		    vp_instance_rate(line, VP_COUNTER_IRQ_COUNT) >
			    fmax(vp_instance_rate(busiest, VP_COUNTER_IRQ_COUNT),
				 VP_ABOVE_A_TICK) &&
		    /* A device that is passed through interrupts for the guest that has it. */
		    !vp_words_match("vfio*", vp_setting(line, VP_COUNTER_IRQ_NAME)))
			busiest = line;
	return busiest;
}

/* Returns the part of some interrupts' work that the VM's own requests do not explain. */
static double foreign_part(double all, double own)
{
	return all > 0 ? MAX(1 - fmax(own, 0) / all, 0) : 0;
}

static double remote_bytes(const struct vp_figures *f)
{
	double bytes = 0;
	VP_EACH(const struct vp_instance, disk, vp_instance_list(f->vm, VP_SCOPE_DISK))
		if (vp_setting(disk, VP_COUNTER_DISK_REMOTE)[0])
			bytes += fmax(vp_instance_rate(disk, VP_COUNTER_DISK_BYTES), 0);
	return bytes;
}

/* Most kernels count only the time of softirqs. That of a handler shows as the vCPU's on the host.
 */
static struct interruption interruption_of(const struct vp_figures *f, const GPtrArray *stays)
{
	double packets = fmax(vp_instance_rate(f->vm, VP_COUNTER_NET_PACKETS), 0),
	       requests = packets + fmax(vp_instance_rate(f->vm, VP_COUNTER_DISK_REQUESTS), 0),
	       all_packets = fmax(vp_instance_rate(f->host, VP_COUNTER_HOST_PACKETS), 0),
	       /* Its requests to network storage are packets too. */
		own_packets = PASSES_A_PACKET * packets + remote_bytes(f) / BYTES_A_PACKET,
	       of_packets = all_packets - own_packets >= VP_ABOVE_A_TICK
				    ? foreign_part(all_packets, own_packets + requests)
				    : 0;
	struct interruption sum = { 0 };
	VP_EACH(const struct stay, stay, stays) {
		const struct vp_instance *line = busiest_line(f, stay->cpu);
		double rate = fmax(vp_instance_rate(line, VP_COUNTER_IRQ_COUNT), 0),
		       of_line = foreign_part(rate, 2 * requests),
		       exits = of_line * share_of(f, stay, rate * f->window / VP_SECOND),
		       counted = share_of(f, stay,
					  vp_instance_value(stay->cpu, VP_COUNTER_CPU_INTERRUPTS)),
		       own = MAX(counted * MAX(of_line, of_packets),
				 f->on_host * exits / MAX(f->exits, MAX(exits, 1)));
		sum.ns += own;
		if (own > sum.most_ns)
			sum = (struct interruption){ sum.ns, own, stay, of_line > 0 ? line : NULL };
	}
	return sum;
}

void vp_judge_interrupts(const struct vp_figures *f, struct vp_judging *j)
{
	g_autoptr(GPtrArray) stays = stays_of(f);
	struct interruption by = interruption_of(f, stays);
	bool waits_behind = f->culprit && f->culprit->kind == VP_PARTY_KERNEL &&
			    vp_words_match("*/ksoftirqd */irq */napi", f->culprit->name);
	double lost = MIN(by.ns, f->on_host) + (waits_behind ? f->behind_culprit : 0);
	if (!by.worst || !vp_stands_out(f, lost, f->demand))
		return;
	struct vp_vm_finding *finding =
		vp_found(j, lost, "loses about %.0f%% of its time to the host's interrupts",
			 vp_percent_of(lost, f->demand));
	const char *cpu = vp_instance_name(by.worst->cpu);
	g_autofree char *idle = vp_idle_cpus(f, 1, 1);
	if (by.line)
		vp_say(&finding->cause, "interrupt %s (%s) comes %.0f times a second on CPU %s",
		       vp_instance_name(by.line), vp_setting(by.line, VP_COUNTER_IRQ_NAME),
		       vp_instance_rate(by.line, VP_COUNTER_IRQ_COUNT), cpu);
	else
		vp_say(&finding->cause,
		       "CPU %s spends %.0f%% of its time in softirqs, and the host handles %.0f "
		       "packets a second",
		       cpu,
		       vp_percent_of(vp_instance_value(by.worst->cpu, VP_COUNTER_CPU_INTERRUPTS),
				     f->window),
		       fmax(vp_instance_rate(f->host, VP_COUNTER_HOST_PACKETS), 0));
	/* The kernel manages the affinity of many devices' queues itself, so the vCPU is what
	 * moves. */
	vp_say(&finding->advice,
	       "move the vCPU, or steer that work elsewhere with smp_affinity_list or rps_cpus");
	if (idle)
		remedy_pin(f, finding, by.worst->vcpu, idle);
}

void vp_judge_borrowed_cpus(const struct vp_figures *f, struct vp_judging *j)
{
	g_autoptr(GPtrArray) stays = stays_of(f);
	double lost = 0;
	VP_EACH(const struct stay, stay, stays)
		lost += share_of(f, stay, vp_instance_value(stay->cpu, VP_COUNTER_CPU_STEAL));
	if (!vp_stands_out(f, lost, f->running))
		return;
	struct vp_vm_finding *finding =
		vp_found(j, lost, "loses %.0f%% of its running time beneath the host",
			 vp_percent_of(lost, f->running));
	vp_say(&finding->cause,
	       "the host is a guest itself, and its hypervisor takes its CPUs away");
	vp_say(&finding->advice,
	       "give the host dedicated CPUs there, or run this VM on bare metal");
}
