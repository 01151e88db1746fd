/* Reads what the accounting of vCPUs needs from /proc and the cgroups: the host's idle time, each
 * vCPU's times, and the VMM's CPU time, faults and throttling. */
#include "host/base/files.h"
#include "host/counters/cgroup.h"
#include "host/counters/reader.h"
#include "host/counters/schedstat.h"

/* A quota can be set at any time. It is looked for again once the vCPUs have waited this long. */
#define WAIT_OF_NEW_QUOTA (250 * VP_MS)

/* The fields of /proc/PID/stat as proc(5) numbers them. */
enum {
	STAT_STATE = 3,
	STAT_MINOR_FAULTS = 10,
	STAT_MAJOR_FAULTS = 12,
	STAT_START_TIME = 22,
	STAT_PROCESSOR = 39,
	STAT_GUEST_TIME = 43
};

struct polled_vcpu {
	uint32_t tid; /* 0 once it has ended, since another thread can get that number */
	uint64_t started;
	uint64_t cpu, irq_ns; /* that CPU's interrupt time at the last reading */
	struct vp_schedstat times;
};

struct quota {
	char *directory;
	uint64_t throttled_ns;
};

struct process {
	GArray *vcpus;
	bool halts_in_guest;
	GArray *quotas; /* NULL if the cgroups cannot be read */
	guint tightest; /* the one that was throttled most when any last was */
	uint64_t waited_at_last_search;
	uint64_t other_threads_ns;
	bool has_memory;
	uint64_t in_swap, resident, swapped_in, became_resident;
};

/* libvirt gives -overcommit once for each of its settings. */
static bool halts_in_guest(char **words)
{
	for (char **word = words; word && *word && word[1]; word++)
		if (g_str_has_suffix(*word, "-overcommit") &&
		    g_regex_match_simple("(^|,)cpu-pm(=(on|yes|true|y))?(,|$)", word[1],
					 G_REGEX_RAW, 0))
			return true;
	return false;
}

static void clear_quota(void *quota)
{
	g_free(((struct quota *)quota)->directory);
}

/* A cgroup whose quota is lifted stays in the list, so that the sum does not fall. */
static void add_new_quotas(struct process *p, const char *root, const struct vp_polled_vm *vm)
{
	g_autoptr(GPtrArray) found = vp_cgroup_quotas(root, vm->pid, vm->vcpu_tids);
	if (!found)
		return;
	if (!p->quotas) {
		p->quotas = g_array_new(FALSE, FALSE, sizeof(struct quota));
		g_array_set_clear_func(p->quotas, clear_quota);
	}
	VP_EACH(const char, directory, found) {
		guint i = 0;
		while (i < p->quotas->len &&
		       strcmp(g_array_index(p->quotas, struct quota, i).directory, directory) != 0)
			i++;
		if (i == p->quotas->len)
			g_array_append_vals(p->quotas, &(struct quota){ g_strdup(directory), 0 },
					    1);
	}
}

static struct process *new_process(const char *root, const struct vp_polled_vm *vm)
{
	struct process *p = g_new(struct process, 1);
	*p = (struct process){ .vcpus = g_array_new(FALSE, TRUE, sizeof(struct polled_vcpu)),
			       .halts_in_guest = halts_in_guest(vm->command_line) };
	g_array_set_size(p->vcpus, vm->vcpu_tids->len);
	for (guint i = 0; i < p->vcpus->len; i++)
		g_array_index(p->vcpus, struct polled_vcpu, i).tid =
			g_array_index(vm->vcpu_tids, uint32_t, i);
	add_new_quotas(p, root, vm);
	return p;
}

static void free_process(void *pointer)
{
	struct process *p = pointer;
	g_clear_pointer(&p->quotas, g_array_unref);
	g_array_unref(p->vcpus);
	g_free(p);
}

static uint64_t stat_number(const char *stat, unsigned number)
{
	return vp_number_at(vp_stat_field(stat, number), 0);
}

static uint64_t status_number(const char *status, const char *field)
{
	uint64_t number = 0;
	vp_text_number(status, field, &number);
	return number;
}

/* The reader's state is the interrupt time of each CPU. */
static void read_host(struct vp_poll *poll)
{
	enum {
		IDLE = 3,
		IOWAIT,
		IRQ,
		SOFTIRQ,
		STEAL
	};
	GArray *irq_ns = poll->state =
		poll->state ? poll->state : g_array_new(FALSE, TRUE, sizeof(uint64_t));
	vp_poll_put(poll, VP_OF_HOST, VP_COUNTER_PROFILER, vp_clock_ns(CLOCK_PROCESS_CPUTIME_ID));
	g_autofree char *stat = vp_read_text(poll->root, "/proc/stat");
	if (!stat || !g_str_has_prefix(stat, "cpu  "))
		return;
	const char *all = stat + strlen("cpu  ");
	uint64_t cpus = 0;
	for (const char *line = stat; (line = strstr(line + 1, "\ncpu")); cpus++) {
		/* No tick falls into an interrupt's handler, so only CONFIG_IRQ_TIME_ACCOUNTING
		 * gives those any time. Only then is it taken from the thread that they interrupt.
		 */
		if (!vp_number_at(all, IRQ))
			continue;
		uint16_t cpu = (uint16_t)vp_number_at(line + strlen("\ncpu"), 0);
		uint64_t ns = vp_ns_of_ticks(vp_number_at(line, 1 + IRQ) +
					     vp_number_at(line, 1 + SOFTIRQ));
		g_array_set_size(irq_ns, MAX(irq_ns->len, cpu + 1U));
		g_array_index(irq_ns, uint64_t, cpu) = ns;
		vp_poll_put(poll, VP_OF_HOST_CPU(cpu), VP_COUNTER_HOST_IRQ, ns);
	}
	vp_poll_put(poll, VP_OF_HOST, VP_COUNTER_HOST_CPUS, cpus);
	vp_poll_put(poll, VP_OF_HOST, VP_COUNTER_HOST_IDLE,
		    vp_ns_of_ticks(vp_number_at(all, IDLE) + vp_number_at(all, IOWAIT) +
				   vp_number_at(all, STEAL)));
}

static uint64_t irq_time_of(const struct vp_poll *poll, uint64_t cpu)
{
	const GArray *irq_ns = poll->state;
	return cpu < irq_ns->len ? g_array_index(irq_ns, uint64_t, cpu) : 0;
}

static void read_vcpu(struct vp_poll *poll, const struct vp_polled_vm *vm, struct polled_vcpu *vcpu)
{
	g_autofree char *task = g_strdup_printf("%s/task/%u", vm->proc, vcpu->tid);
	g_autofree char *stat = vp_read_text(task, "stat");
	if (!stat || (vcpu->started && vcpu->started != stat_number(stat, STAT_START_TIME))) {
		vcpu->tid = stat || access(task, F_OK) < 0 ? 0 : vcpu->tid;
		return;
	}
	vcpu->started = stat_number(stat, STAT_START_TIME);
	bool is_runnable = *vp_stat_field(stat, STAT_STATE) == 'R';
	/* This file costs the most, and has nothing new of a thread that sleeps. */
	g_autofree char *status = is_runnable ? vp_read_text(task, "status") : NULL;
	g_autofree char *schedstat = vp_read_text(task, "schedstat");
	const struct vp_schedstat_reading now = {
		/* On a busy host that can be long after the reading began. */
		.time = vp_now(),
		.ns = { vp_number_at(schedstat, 0), vp_number_at(schedstat, 1) },
		.arrivals = vp_number_at(schedstat, 2),
		.guest_ns = vp_ns_of_ticks(stat_number(stat, STAT_GUEST_TIME)),
		.is_runnable = status,
		.sleeps = status_number(status, "voluntary_ctxt_switches"),
		.preemptions = status_number(status, "nonvoluntary_ctxt_switches"),
		.irq_ns = vp_sub_sat(irq_time_of(poll, vcpu->cpu), vcpu->irq_ns),
	};
	/* A kernel that keeps no such statistics gives zeros. */
	if (!now.ns[VP_SCHED_RUN])
		return;
	vp_schedstat_update(&vcpu->times, &now);
	vcpu->cpu = stat_number(stat, STAT_PROCESSOR);
	vcpu->irq_ns = irq_time_of(poll, vcpu->cpu);
	const struct vp_owner owner = VP_OF_TID(vm->pid, vcpu->tid);
	vp_poll_put(poll, owner, VP_COUNTER_RUN, vcpu->times.ns[VP_SCHED_RUN]);
	vp_poll_put(poll, owner, VP_COUNTER_WAIT, vcpu->times.ns[VP_SCHED_WAIT]);
	vp_poll_put(poll, owner, VP_COUNTER_GUEST, vcpu->times.guest_ns);
	vp_poll_put(poll, owner, VP_COUNTER_CPU, vcpu->cpu);
}

/* A process's clock also counts its threads that have ended, as I/O workers soon do. */
static uint64_t process_time(uint32_t pid)
{
	clockid_t clock;
	struct timespec time;
	if (clock_getcpuclockid((pid_t)pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
		return 0;
	return (uint64_t)time.tv_sec * VP_SECOND + (uint64_t)time.tv_nsec;
}

/* KVM brings a page back in a worker thread, whose faults are not the VMM's. Only what is left in
 * swap shows those. A page that a balloon discards leaves the swap too, but does not become
 * resident.
 */
static void read_memory(struct vp_poll *poll, const struct vp_polled_vm *vm, struct process *p)
{
	g_autofree char *stat = vp_read_text(vm->proc, "stat");
	g_autofree char *status = vp_read_text(vm->proc, "status");
	if (stat) {
		vp_poll_put(poll, VP_OF_VM(vm->pid), VP_COUNTER_MINOR_FAULTS,
			    stat_number(stat, STAT_MINOR_FAULTS));
		vp_poll_put(poll, VP_OF_VM(vm->pid), VP_COUNTER_MAJOR_FAULTS,
			    stat_number(stat, STAT_MAJOR_FAULTS));
	}
	uint64_t in_swap, resident = status_number(status, "VmRSS");
	if (!vp_text_number(status, "VmSwap", &in_swap))
		return;
	uint64_t grown = p->has_memory ? vp_sub_sat(resident, p->resident) : 0;
	p->swapped_in += MIN(vp_sub_sat(p->in_swap, in_swap), grown) << 10;
	p->became_resident += grown << 10;
	p->has_memory = true;
	p->in_swap = in_swap;
	p->resident = resident;
	vp_poll_put(poll, VP_OF_VM(vm->pid), VP_COUNTER_SWAPPED_IN, p->swapped_in);
	vp_poll_put(poll, VP_OF_VM(vm->pid), VP_COUNTER_BECAME_RESIDENT, p->became_resident);
}

static void put_quota(struct vp_poll *poll, uint32_t pid, const char *directory)
{
	uint64_t quota_ns, period_ns;
	if (!vp_cgroup_quota(directory, &quota_ns, &period_ns))
		return;
	vp_reading_put_text(poll->reading, VP_OF_VM(pid), VP_COUNTER_QUOTA_CGROUP,
			    directory + strlen(poll->root));
	vp_poll_put(poll, VP_OF_VM(pid), VP_COUNTER_QUOTA, quota_ns);
	vp_poll_put(poll, VP_OF_VM(pid), VP_COUNTER_QUOTA_PERIOD, period_ns);
}

static void read_throttling(struct vp_poll *poll, const struct vp_polled_vm *vm, struct process *p)
{
	uint64_t sum = 0, most = 0, ns;
	for (guint i = 0; i < p->quotas->len; i++) {
		struct quota *quota = &g_array_index(p->quotas, struct quota, i);
		if (!vp_cgroup_throttled(quota->directory, &ns)) {
			g_array_set_size(p->quotas, p->tightest = 0);
			add_new_quotas(p, poll->root, vm);
			return;
		}
		if (vp_sub_sat(ns, quota->throttled_ns) > most) {
			most = ns - quota->throttled_ns;
			p->tightest = i;
		}
		sum += quota->throttled_ns = ns;
	}
	vp_poll_put(poll, VP_OF_VM(vm->pid), VP_COUNTER_THROTTLED, sum);
	if (p->quotas->len)
		put_quota(poll, vm->pid,
			  g_array_index(p->quotas, struct quota, p->tightest).directory);
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	struct process *p = *state = *state ? *state : new_process(poll->root, vm);
	/* The vCPUs are read later, so none of their time is left over for the other threads. */
	uint64_t others = process_time(vm->pid), waited = 0;
	bool has_others = others;
	for (guint i = 0; i < p->vcpus->len; i++) {
		struct polled_vcpu *vcpu = &g_array_index(p->vcpus, struct polled_vcpu, i);
		if (vcpu->tid)
			read_vcpu(poll, vm, vcpu);
		waited += vcpu->times.ns[VP_SCHED_WAIT];
		others = vp_sub_sat(others, vcpu->times.last.ns[VP_SCHED_RUN]);
	}
	p->other_threads_ns = MAX(p->other_threads_ns, others);
	if (has_others)
		vp_poll_put(poll, VP_OF_VM(vm->pid), VP_COUNTER_OTHER_THREADS, p->other_threads_ns);
	if (p->halts_in_guest)
		vp_poll_put(poll, VP_OF_VM(vm->pid), VP_COUNTER_HALTS_IN_GUEST, 1);
	if (p->quotas && vp_sub_sat(waited, p->waited_at_last_search) >= WAIT_OF_NEW_QUOTA) {
		add_new_quotas(p, poll->root, vm);
		p->waited_at_last_search = waited;
	}
	if (p->quotas)
		read_throttling(poll, vm, p);
	read_memory(poll, vm, p);
}

const struct vp_counter_reader vp_process_reader = {
	.name = "process",
	.pace = VP_PACE_FAST,
	.begin = read_host,
	.read_vm = read_vm,
	.free_state = (GDestroyNotify)g_array_unref,
	.free_vm_state = free_process,
};
