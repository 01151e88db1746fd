#include "host/analysis/findings.h"

#include "host/analysis/exit_cause.h"
#include "host/analysis/exit_totals.h"
#include "host/analysis/users.h"

/* A loss stands out if it is this much of the time in which the vCPUs wanted a CPU. */
#define OF_DEMAND 0.15
/* A nearly idle VM has large shares of nothing, so it must also be this much of one CPU. */
#define OF_ONE_CPU 0.05
/* For each second of that demand. A busy guest's tick alone makes up to 1,000 timer exits. */
#define STORM_RATE 1200
/* Each exit of a storm brings another, such as the interrupt on an IPI's target. */
#define STORM_COST 1.5
#define MAJOR_FAULTS_A_SECOND 50
#define SWAPPED_IN_A_SECOND (256 << 10)

/* One VM under examination. */
struct subject {
	const struct vp_times *times;
	const struct vp_vm_times *vm;
	GArray *findings;
	double seconds; /* of the window */
	double demand;	/* the nanoseconds that its vCPUs ran or waited */
};

static double percent(uint64_t part, double whole)
{
	return whole > 0 ? MIN(100 * (double)part / whole, 100) : 0;
}

static bool stands_out(const struct subject *s, uint64_t lost_ns, double whole)
{
	return (double)lost_ns >= OF_DEMAND * whole &&
	       (double)lost_ns >= OF_ONE_CPU * (double)s->times->window_ns;
}

static double on_cpu(const struct subject *s)
{
	return (double)s->vm->ns[VP_VCPU_GUEST] + (double)s->vm->ns[VP_VCPU_HOST];
}

static void VP_PRINTF(4)
	add(const struct subject *s, const char *kind, uint64_t lost_ns, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	g_autofree char *sentence = g_strconcat(s->vm->vm->label, " ", text, NULL);
	const struct vp_vm_finding finding = { s->vm, kind, lost_ns,
					       vp_printable(sentence, SIZE_MAX) };
	g_array_append_val(s->findings, finding);
}

/* Returns the time that a quota explains. */
static uint64_t check_quota(const struct subject *s)
{
	static const char remedy[] =
		"raise the quota with 'virsh schedinfo' or in its cgroup's cpu.max";
	const struct vp_vm_times *vm = s->vm;
	const uint64_t *idle =
		vm->behind ? g_hash_table_lookup(vm->behind, VP_HOST_LABEL "/idle") : NULL;
	if (vm->throttled_ns.is_known && stands_out(s, vm->throttled_ns.value, s->demand))
		add(s, "throttling", vm->throttled_ns.value,
		    "is throttled by a CPU quota for %.0f%% of the time that its vCPUs want to "
		    "run; %s",
		    percent(vm->throttled_ns.value, s->demand), remedy);
	else if (!vm->throttled_ns.is_known && idle && stands_out(s, *idle, s->demand))
		add(s, "throttling", *idle,
		    "waits on idle CPUs for %.0f%% of the time that its vCPUs want to run, as it "
		    "does "
		    "when a CPU quota throttles it; %s",
		    percent(*idle, s->demand), remedy);
	return MAX(vm->throttled_ns.value, idle ? *idle : 0);
}

static void check_neighbours(const struct subject *s, uint64_t explained)
{
	static const char remedy[] =
		"pin them to different CPUs with 'virsh vcpupin', or move one to another host";
	const struct vp_vm_times *vm = s->vm;
	uint64_t lost = vp_sub_sat(vm->ns[VP_VCPU_WAITING], explained);
	if (!stands_out(s, lost, s->demand))
		return;
	g_autoptr(GArray) users = vp_neighbours_of(s->times->accounting, vm);
	const struct vp_user *top = users->len ? &g_array_index(users, struct vp_user, 0) : NULL;
	uint64_t others = vp_users_total(users);
	/* Samples can only show that nobody else ran for long enough. */
	bool is_itself =
		vm->behind ? g_hash_table_contains(vm->behind, vm->vm->label) && others < lost / 3
			   : vm->vcpus->len > 1 && s->times->accounting->has_time &&
				     s->times->accounting->sees_other_programs &&
				     others * vm->vcpus->len < lost / 3;
	double share = percent(lost, s->demand);
	if (is_itself)
		add(s, "crowded", lost,
		    "waits for a CPU for %.0f%% of the time that its vCPUs want to run, mostly "
		    "behind "
		    "its own threads; give it more host CPUs with 'virsh vcpupin', or fewer vCPUs",
		    share);
	else if (top && vm->behind)
		add(s, "neighbour", lost,
		    "waits for a CPU for %.0f%% of the time that its vCPUs want to run, and %.0f%% "
		    "of "
		    "that is behind %s; %s",
		    share, percent(top->ns, (double)lost), top->name, remedy);
	else if (top)
		add(s, "neighbour", lost,
		    "waits for a CPU for %.0f%% of the time that its vCPUs want to run, and the "
		    "largest other user of its CPUs is %s; %s",
		    share, top->name, remedy);
	else
		add(s, "neighbour", lost,
		    "waits for a CPU for %.0f%% of the time that its vCPUs want to run; record "
		    "the whole host with --exits to see behind whom",
		    share);
}

static void check_polling(const struct subject *s)
{
	uint64_t polling = s->vm->halt_polling_ns.value;
	/* A little polling is what makes a busy guest's wake-ups quick. */
	if (s->vm->halt_polling_ns.is_known && stands_out(s, polling / 2, on_cpu(s)))
		add(s, "halt_polling", polling,
		    "is idle while the host polls for its next wake-up, which takes %.0f%% of its "
		    "CPU "
		    "time, or %.0f%% of one CPU; lower /sys/module/kvm/parameters/halt_poll_ns if "
		    "others need that time",
		    percent(polling, on_cpu(s)),
		    100 * (double)polling / (double)s->times->window_ns);
}

static const struct vp_exit_total *largest(const GPtrArray *totals, const struct subject *s,
					   const char *category)
{
	VP_EACH(const struct vp_exit_total, total, totals)
		if (total->machine_pid == s->vm->vm->pid && !g_strcmp0(total->category, category))
			return total;
	return NULL;
}

/* Returns ", most of all to CAUSE in FUNCTION for PROCESS", as far as those are known. */
static char *largest_source(const struct subject *s, const char *category)
{
	g_autoptr(GPtrArray) totals = vp_exit_totals(
		s->times->exits, VP_BY_CATEGORY | VP_BY_CAUSE | VP_BY_PROCESS | VP_BY_FUNCTION,
		false);
	const struct vp_exit_total *top = largest(totals, s, category);
	GString *text = g_string_new(NULL);
	if (top && top->cause && strcmp(category, VP_CATEGORY_RAM) != 0)
		g_string_append_printf(text, " to %s", top->cause);
	if (top && top->function)
		g_string_append_printf(text, " in %.80s", top->function);
	if (top && top->process)
		g_string_append_printf(text, " for %s", top->process);
	if (text->len)
		g_string_prepend(text, ", most of all");
	return g_string_free(text, FALSE);
}

static bool swaps_in(const struct subject *s)
{
	return (double)s->vm->major_faults.value >= MAJOR_FAULTS_A_SECOND * s->seconds ||
	       (double)s->vm->swapped_in_bytes.value >= SWAPPED_IN_A_SECOND * s->seconds;
}

static const struct exit_rule {
	const char *category, *kind, *what, *remedy;
	bool needs_storm;
} exit_rules[] = {
	{ VP_CATEGORY_TIMER, "timer_storm", "to set its timer",
	  "have that program sleep less often, or raise its timer slack", true },
	{ VP_CATEGORY_IPI, "ipi_storm", "to interrupt its other vCPUs",
	  "keep threads that wake each other on one vCPU, or turn on APICv or AVIC", true },
	{ VP_CATEGORY_DEVICE, "emulated_device", "for an emulated device",
	  "use a virtio device with vhost or an iothread, or batch the I/O", false },
	{ VP_CATEGORY_RAM, "memory_faults",
	  "for RAM that the host has reclaimed or not yet given it",
	  "give the host or the VM's cgroup more memory, or lock or preallocate the VM's", false },
};

/* Returns whether the faults on RAM stand out. */
static bool check_exits(const struct subject *s)
{
	g_autoptr(GPtrArray) totals = vp_exit_totals(s->times->exits, VP_BY_CATEGORY, false);
	bool has_faults = false;
	for (size_t i = 0; i < VP_COUNT(exit_rules); i++) {
		const struct exit_rule *rule = &exit_rules[i];
		const struct vp_exit_total *total = largest(totals, s, rule->category);
		if (!total || !total->has_states)
			continue;
		/* A vCPU also sleeps while its page is read, or while the VMM holds its lock. */
		uint64_t lost = vp_sub_sat(total->time_ns, total->waiting_ns);
		double whole = on_cpu(s) + (double)vp_sub_sat(lost, total->handling_ns);
		if (!stands_out(s, lost, rule->needs_storm ? whole / STORM_COST : whole) ||
		    (rule->needs_storm && (double)total->count < STORM_RATE * whole / VP_SECOND))
			continue;
		g_autofree char *source = largest_source(s, rule->category);
		add(s, rule->kind, lost,
		    "spends %.0f%% of its running time in %.0f exits a second %s%s; %s",
		    percent(lost, whole), (double)total->count / s->seconds, rule->what, source,
		    rule->remedy);
		has_faults |= !strcmp(rule->category, VP_CATEGORY_RAM);
	}
	return has_faults;
}

/* Counters cannot tell what an exit cost, so these go by all of the host's time on the vCPUs. */
static void check_counters(const struct subject *s, bool has_faults)
{
	const struct vp_vm_times *vm = s->vm;
	uint64_t on_host = vp_sub_sat(vm->ns[VP_VCPU_HOST], vm->halt_polling_ns.value);
	if (swaps_in(s) && !has_faults) {
		add(s, "memory_faults", on_host,
		    "faults on memory that the host has reclaimed: %.0f major faults and %.1f MiB "
		    "from swap a second; give the host or the VM's cgroup more memory, or lock the "
		    "VM's",
		    (double)vm->major_faults.value / s->seconds,
		    (double)vm->swapped_in_bytes.value / s->seconds / (1 << 20));
		return;
	}
	if (s->times->exits || !vm->has_guest_time || !stands_out(s, on_host, on_cpu(s)) ||
	    (double)vm->exits.value < STORM_RATE * on_cpu(s) / VP_SECOND)
		return;
	bool is_device = vm->device_exits.value > vm->exits.value / 2;
	add(s, is_device ? "emulated_device" : "exits", on_host,
	    "spends %.0f%% of its running time on the host, in %.0f exits a second%s; record with "
	    "--exits to see what causes them",
	    percent(on_host, on_cpu(s)), (double)vm->exits.value / s->seconds,
	    is_device ? ", most of them for an emulated device" : "");
}

static void clear_finding(void *finding)
{
	g_free(((struct vp_vm_finding *)finding)->text);
}

static int by_loss(const void *a, const void *b)
{
	return vp_compare(((const struct vp_vm_finding *)b)->lost_ns,
			  ((const struct vp_vm_finding *)a)->lost_ns);
}

static bool has_like(const GArray *findings, const struct vp_vm_finding *wanted)
{
	for (guint i = 0; i < findings->len; i++) {
		const struct vp_vm_finding *finding =
			&g_array_index(findings, struct vp_vm_finding, i);
		if (finding->vm == wanted->vm && !strcmp(finding->kind, wanted->kind))
			return true;
	}
	return false;
}

/* What stood out while the rule held comes first, and is not said again of the whole. */
static GArray *after_incident(const struct vp_times *times, const GArray *of_whole)
{
	const struct vp_times *incident = times->incident;
	GArray *findings = vp_vm_findings(incident);
	for (guint i = 0; i < findings->len; i++) {
		struct vp_vm_finding *finding = &g_array_index(findings, struct vp_vm_finding, i);
		g_autofree char *text = finding->text;
		finding->vm = vp_times_find(times, finding->vm->vm->pid);
		finding->text =
			g_strdup_printf("In the %.0f s in which %s held (--time %.3f,%.3f), %s",
					(double)incident->window_ns / VP_SECOND, times->rule,
					(double)incident->extent.from / VP_SECOND,
					(double)incident->extent.until / VP_SECOND, text);
	}
	for (guint i = 0; i < of_whole->len; i++) {
		struct vp_vm_finding finding = g_array_index(of_whole, struct vp_vm_finding, i);
		if (has_like(findings, &finding))
			continue;
		finding.text = g_strdup(finding.text);
		g_array_append_val(findings, finding);
	}
	return findings;
}

GArray *vp_vm_findings(const struct vp_times *times)
{
	g_autoptr(GArray) findings = g_array_new(FALSE, FALSE, sizeof(struct vp_vm_finding));
	g_array_set_clear_func(findings, clear_finding);
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		struct subject s = { times, vm, findings, (double)times->window_ns / VP_SECOND, 0 };
		s.demand = on_cpu(&s) + (double)vm->ns[VP_VCPU_WAITING];
		if (vm->source == VP_TIMES_UNKNOWN || !times->window_ns)
			continue;
		check_neighbours(&s, check_quota(&s));
		check_polling(&s);
		check_counters(&s, check_exits(&s));
	}
	g_array_sort(findings, by_loss);
	return times->incident ? after_incident(times, findings) : g_steal_pointer(&findings);
}
