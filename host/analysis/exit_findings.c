/* The findings on what the host does for a vCPU: exits, faults and halt polling.
 *
 * Exits stand out by the time that they take, or by their rate alone. No recording sees all of that
 * time: a trace misses the world switch, and a clock cannot sample where interrupts are off. */
#include "host/analysis/exit_cause.h"
#include "host/analysis/exit_totals.h"
#include "host/analysis/parties.h"
#include "host/analysis/subject.h"

/* These rates are for each second of a busy vCPU. Its tick sets the timer up to 1,000 times. With
 * the timer's expiry, the end of that interrupt and the host's own tick, it makes four times as
 * many exits. */
#define ABOVE_A_TICK 1200
#define ABOVE_ALL_OF_A_TICK 4500
/* An exit takes some 2 us from a guest, so at this rate they take a tenth of its time. */
#define STORM_RATE 50000
#define LEAST_NS_AN_EXIT 2000
/* A starved vCPU is judged as if it had run for this part of the time. */
#define LEAST_RUNNING 0.25
/* Each exit of a storm brings another, such as the interrupt on an IPI's target. */
#define STORM_COST 1.5
/* A guest sets its timer before it halts, and again after it has woken. */
#define EXITS_A_HALT 3
#define MAJOR_FAULTS_A_SECOND 50
#define SWAPPED_IN_A_SECOND (256 << 10)
#define PAGE_BYTES 4096

/* Some of a VM's exits. */
struct exits {
	double count, asked;  /* the latter without those that the hardware's timers caused */
	double lost, off_cpu; /* a vCPU also sleeps while its page is read, or while the VMM holds a
				 lock */
	const struct vp_exit_total *largest;
};

static double each_second(const struct vp_subject *s, double count)
{
	return count * VP_SECOND / s->window;
}

/* A vCPU that mostly sleeps can have a high rate of very few exits, so its sleep counts too. */
static bool comes_at(const struct vp_subject *s, double count, double rate)
{
	double unhindered = s->window * (1 - vp_vm_times_share(s->vm, VP_VCPU_WAITING));
	return count >=
	       rate * MAX(MAX(s->running, unhindered), LEAST_RUNNING * s->window) / VP_SECOND;
}

/* With --guest-stacks the agent's timer also wakes vCPUs that are idle, and those give no sample.
 */
static double timers_of_agent(const struct vp_subject *s)
{
	uint64_t period = s->times->accounting->stack_period;
	return period ? s->window * s->vm->vcpus->len / (double)period : 0;
}

static bool swaps_in(const struct vp_subject *s)
{
	return each_second(s, (double)s->vm->major_faults.value) >= MAJOR_FAULTS_A_SECOND ||
	       each_second(s, (double)s->vm->swapped_in_bytes.value) >= SWAPPED_IN_A_SECOND;
}

static const char *remedy_for_device(const struct vp_subject *s, const struct exits *exits)
{
	static const char
		clock[] = "the guest reads its time there, so give it kvm-clock or the TSC as its "
			  "clocksource, or Hyper-V's timers for Windows",
		console[] = "have the guest write less to its console, or give it a virtio console";
	static const char *const remedies[][2] = {
		{ "(ACPI timer)", clock },
		{ "(HPET)", clock },
		{ "(PIT)", clock },
		{ "(RTC)", clock },
		{ "(serial port)", console },
		{ "(VGA)", console },
		{ "(IDE)", "attach its disks with virtio instead" },
		{ "PIC)", "give it devices that interrupt by MSI, as virtio's do" },
		{ "(PCI configuration)", "have the guest poll its PCI devices less often" },
		{ "(keyboard controller)", "have the guest poll that device less often" },
		{ "(I/O delay)", "boot the guest with io_delay=none" },
	};
	(void)s;
	const struct vp_exit_total *top = exits->largest;
	for (size_t i = 0; i < VP_COUNT(remedies); i++)
		if (top->cause && g_str_has_suffix(top->cause, remedies[i][0]))
			return remedies[i][1];
	if (top->function &&
	    (g_str_has_prefix(top->function, "vp_") || strstr(top->function, "virt")))
		return "that is virtio already, so batch the I/O, or give the device vhost or an "
		       "iothread";
	return "if that is a disk or a NIC, use a virtio one with vhost or an iothread, or batch "
	       "the I/O";
}

static bool migrates(const struct vp_subject *s)
{
	VP_EACH(const struct vp_thread_account, thread, s->vm->vm->others)
		if (thread->use.samples && !strcmp(vp_thread_role(thread), "migration"))
			return true;
	return false;
}

/* More memory helps only against the first of these causes. */
static const char *remedy_for_faults(const struct vp_subject *s, const struct exits *exits)
{
	const struct vp_figure resident = s->vm->became_resident_bytes;
	if (swaps_in(s))
		return "the host has reclaimed that RAM, so give the host or the VM's cgroup more "
		       "memory, or lock the VM's";
	if (migrates(s))
		return "a migration logs its writes, so let that finish, or end it with 'virsh "
		       "domjobabort'";
	if ((double)resident.value >= exits->count * PAGE_BYTES / 2)
		return "it touches that RAM for the first time, so preallocate it or back it with "
		       "huge pages";
	if (resident.is_known)
		return "that RAM is resident, so NUMA balancing, KSM or dirty logging unmaps it: "
		       "bind it to a node with 'virsh numatune', or set nosharepages";
	return "'virt-perf record' tells whether the host has reclaimed that RAM, or only unmapped "
	       "it";
}

static const struct exit_rule {
	const char *category, *kind, *what, *remedy;
	const char *(*choose_remedy)(const struct vp_subject *s, const struct exits *exits);
	double least_rate;
	bool follows_storms; /* a storm of timers or IPIs brings these exits along */
} exit_rules[] = {
	{ VP_CATEGORY_TIMER, "timer_storm", "to set its timer",
	  "have that program sleep less often, or raise its timer slack", NULL, ABOVE_A_TICK,
	  false },
	{ VP_CATEGORY_IPI, "ipi_storm", "to interrupt its other vCPUs",
	  "keep threads that wake each other on one vCPU, or turn on APICv or AVIC", NULL,
	  ABOVE_A_TICK, false },
	{ VP_CATEGORY_DEVICE, "emulated_device", "for an emulated device", NULL, remedy_for_device,
	  0, false },
	{ VP_CATEGORY_RAM, "memory_faults", "for RAM that the host has not mapped", NULL,
	  remedy_for_faults, 0, false },
	{ VP_CATEGORY_SPIN, "spinning", "because it spins",
	  "give each vCPU a host CPU of its own, so that no lock's holder is preempted, or have "
	  "the guest contend less",
	  NULL, ABOVE_A_TICK, true },
	{ VP_CATEGORY_CPUID, "exits", "for the CPUID instruction",
	  "have that code ask once and keep the answer", NULL, ABOVE_A_TICK, false },
	{ VP_CATEGORY_INTERRUPT, "interrupts", "for interrupts on its CPUs",
	  "steer the host's interrupts to other CPUs in /proc/irq/*/smp_affinity_list, or turn on "
	  "APICv or AVIC for the guest's",
	  NULL, 2 * ABOVE_A_TICK, true },
	/* The last takes whatever gave no finding. */
	{ NULL, "exits", "of several kinds", "'virt-perf exits' shows which code makes them", NULL,
	  ABOVE_ALL_OF_A_TICK, true },
};

#define RULES VP_COUNT(exit_rules)

static void add_exits(struct exits *to, const struct exits *more)
{
	to->count += more->count;
	to->asked += more->asked;
	to->lost += more->lost;
	to->off_cpu += more->off_cpu;
	if (!to->largest ||
	    (more->largest && more->largest->handling_ns > to->largest->handling_ns))
		to->largest = more->largest;
}

static void sort_exits(const struct vp_subject *s, struct exits by_rule[RULES])
{
	VP_EACH(const struct vp_exit_total, total, s->exits) {
		if (total->by_profiler || !g_strcmp0(total->process, VP_AGENT_COMM))
			continue;
		size_t i = 0;
		while (exit_rules[i].category &&
		       g_strcmp0(exit_rules[i].category, total->category) != 0)
			i++;
		/* Without switch records an exit's time includes any wait, so only its rate counts.
		 */
		double lost = total->has_states
				      ? (double)vp_sub_sat(total->time_ns, total->waiting_ns)
				      : 0;
		bool is_expiry = !total->cause && !g_strcmp0(total->category, VP_CATEGORY_TIMER);
		add_exits(&by_rule[i],
			  &(struct exits){ (double)total->count,
					   is_expiry ? 0 : (double)total->count, lost,
					   MAX(lost - (double)total->handling_ns, 0), total });
	}
}

/* Returns ", most of all to CAUSE in FUNCTION for PROCESS", as far as those are known. */
static char *source_of(const struct exit_rule *rule, const struct vp_exit_total *top)
{
	GString *text = g_string_new(NULL);
	if (!rule->category && top->reason)
		g_string_append_printf(text, " %s", top->reason);
	if (top->cause && g_strcmp0(top->category, VP_CATEGORY_RAM) != 0)
		g_string_append_printf(text, " to %s", top->cause);
	if (top->function)
		g_string_append_printf(text, " in %.80s", top->function);
	if (top->process)
		g_string_append_printf(text, " for %s", top->process);
	if (text->len)
		g_string_prepend(text, ", most of all");
	return g_string_free(text, FALSE);
}

/* Returns whether the exits give a finding. */
static bool apply(const struct vp_subject *s, const struct exit_rule *rule,
		  const struct exits *exits)
{
	double whole = s->running + exits->off_cpu, lost = exits->lost;
	double asked = exits->asked - (rule->least_rate > 0 ? timers_of_agent(s) : 0);
	bool is_costly =
		vp_stands_out(s, rule->least_rate > 0 && rule->category ? lost * STORM_COST : lost,
			      whole) &&
		comes_at(s, MAX(asked, 0), rule->least_rate);
	if (!exits->largest || (!is_costly && !comes_at(s, exits->count, STORM_RATE)))
		return false;
	lost = MAX(lost, MIN(exits->count * LEAST_NS_AN_EXIT, whole));
	g_autofree char *source = source_of(rule, exits->largest);
	vp_subject_add(s, rule->kind, lost,
		       "spends %s%.0f%% of its running time in %.0f exits a second %s%s; %s",
		       lost > exits->lost ? "about " : "", vp_percent_of(lost, whole),
		       each_second(s, exits->count), rule->what, source,
		       rule->remedy ? rule->remedy : rule->choose_remedy(s, exits));
	return true;
}

/* Returns whether the faults on RAM stand out. */
static bool check_trace(const struct vp_subject *s)
{
	struct exits by_rule[RULES] = { 0 };
	sort_exits(s, by_rule);
	bool has_storm = false, has_faults = false;
	for (size_t i = 0; i < RULES; i++) {
		const struct exit_rule *rule = &exit_rules[i];
		if (has_storm && rule->follows_storms)
			continue;
		if (apply(s, rule, &by_rule[i])) {
			has_storm |= g_str_has_suffix(rule->kind, "_storm");
			has_faults |= !g_strcmp0(rule->category, VP_CATEGORY_RAM);
		} else if (rule->category) {
			add_exits(&by_rule[RULES - 1], &by_rule[i]);
		}
	}
	return has_faults;
}

static double time_on_host(const struct vp_subject *s)
{
	return s->vm->has_guest_time ? (double)vp_sub_sat(s->vm->own_ns[VP_VCPU_HOST],
							  s->vm->halt_polling_ns.value)
				     : 0;
}

/* Counters cannot tell what an exit cost, so this goes by all of the host's time on the vCPUs. */
static void check_counters(const struct vp_subject *s)
{
	const struct vp_vm_times *vm = s->vm;
	double own_part = 1 - vm->vm->profiler_part, lost = time_on_host(s);
	double all = own_part * (double)vm->exits.value,
	       devices = own_part * (double)vm->device_exits.value;
	double busy = all - own_part * EXITS_A_HALT * (double)vm->halt_exits.value;
	bool is_device = devices > all / 2;
	bool is_costly = vp_stands_out(s, lost, s->running) &&
			 (is_device ? comes_at(s, devices, ABOVE_A_TICK)
				    : comes_at(s, busy, ABOVE_ALL_OF_A_TICK));
	if (!is_costly && !comes_at(s, all, STORM_RATE))
		return;
	lost = MAX(lost, MIN(all * LEAST_NS_AN_EXIT, s->running));
	vp_subject_add(s, is_device ? "emulated_device" : "exits", lost,
		       "spends about %.0f%% of its running time in a storm of %.0f exits a "
		       "second%s; record with --exits to see what causes them",
		       vp_percent_of(lost, s->running), each_second(s, all),
		       is_device ? ", most of them for an emulated device" : "");
}

static void check_polling(const struct vp_subject *s)
{
	double polling = (1 - s->vm->vm->profiler_part) * (double)s->vm->halt_polling_ns.value;
	/* A little polling is what makes a busy guest's wake-ups quick. */
	if (vp_stands_out(s, polling, 2 * s->running))
		vp_subject_add(s, "halt_polling", polling,
			       "is idle while the host polls for its next wake-up, which takes "
			       "%.0f%% of its CPU time, or %.0f%% of one CPU; lower "
			       "/sys/module/kvm/parameters/halt_poll_ns if others need that time",
			       vp_percent_of(polling, s->running), 100 * polling / s->window);
}

void vp_examine_exits(const struct vp_subject *s)
{
	const struct vp_vm_times *vm = s->vm;
	check_polling(s);
	bool has_faults = s->exits && check_trace(s);
	if (swaps_in(s) && !has_faults && !vm->vm->was_set_up)
		vp_subject_add(s, "memory_faults", time_on_host(s),
			       "faults on memory that the host has reclaimed: %.0f major faults "
			       "and %.1f MiB from swap a second; give the host or the VM's cgroup "
			       "more memory, or lock the VM's",
			       each_second(s, (double)vm->major_faults.value),
			       each_second(s, (double)vm->swapped_in_bytes.value) / (1 << 20));
	else if (!s->exits)
		check_counters(s);
}
