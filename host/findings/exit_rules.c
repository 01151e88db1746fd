/* The rules on what the host does for a vCPU: exits, faults and halt polling.
 *
 * Exits stand out by the time that they take, or by their rate alone. No recording sees all of that
 * time: a trace misses the world switch, and a clock cannot sample where interrupts are off. */
#include "host/analysis/exit_cause.h"
#include "host/findings/code_match.h"
#include "host/findings/table.h"

#include <math.h>

/* An exit takes some 2 us from a guest, so at this rate they take a tenth of its time. */
#define STORM_RATE 50000
#define LEAST_NS_AN_EXIT 2000
/* A starved vCPU is judged as if it had run for this part of the time. */
#define LEAST_RUNNING 0.25
/* Each exit of a storm brings another, such as the interrupt on an IPI's target. */
#define STORM_COST 1.5
/* A guest sets its timer before it halts, and again after it has woken. */
#define EXITS_A_HALT 3
/* A request or a packet takes one exit to notify the device, and one for its interrupt. */
#define EXITS_A_REQUEST 2
/* KVM's defaults for halt_poll_ns, and a value that still catches the quickest wake-ups. */
#define DEFAULT_POLL_NS 200000
#define DEFAULT_POLL_NS_ON_ARM64 500000
#define SHORT_POLL_NS 50000

/* A vCPU that mostly sleeps can have a high rate of very few exits, so its sleep counts too. */
static bool comes_at(const struct vp_figures *f, double count, double rate)
{
	double unhindered = f->window * MAX(1 - f->steal_part, LEAST_RUNNING);
	return count >= rate * MAX(f->running, unhindered) / VP_SECOND;
}

static const char *remedy_for_device(const struct vp_exit_figures *top)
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
	/* No setting of the guest's kernel changes what a program does, itself or through
	 * /dev/port. */
	if (top->in_program || !g_strcmp0(top->function, "read_port") ||
	    !g_strcmp0(top->function, "write_port"))
		return "a program uses that device directly, so have it do so less often";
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

/* Returns ", most of all to CAUSE in FUNCTION for PROCESS", as far as those are known. */
static char *source_of(const struct vp_finding_rule *rule, const struct vp_exit_figures *top)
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

static bool stand_out(const struct vp_figures *f, const struct vp_finding_rule *rule,
		      const struct vp_exit_figures *exits)
{
	bool is_storm = rule->least_rate > 0;
	double asked = MAX(exits->asked - (is_storm ? f->agent_timers : 0), 0);
	return comes_at(f, exits->count, STORM_RATE) ||
	       (vp_stands_out(f, exits->lost * (is_storm && rule->category ? STORM_COST : 1),
			      f->running + exits->off_cpu) &&
		comes_at(f, asked, rule->least_rate));
}

static void judge_exits(const struct vp_figures *f, struct vp_judging *j,
			const struct vp_exit_figures *exits)
{
	const struct vp_finding_rule *rule = j->rule;
	if (!stand_out(f, rule, exits))
		return;
	double whole = f->running + exits->off_cpu,
	       lost = MAX(exits->lost, MIN(exits->count * LEAST_NS_AN_EXIT, whole));
	g_autofree char *source = source_of(rule, exits);
	const char *advice = rule->advice ? rule->advice : remedy_for_device(exits);
	struct vp_vm_finding *finding =
		vp_found(j, lost, "spends %s%.0f%% of its running time in %.0f exits a second %s%s",
			 lost > exits->lost ? "about " : "", vp_percent_of(lost, whole),
			 vp_each_second(f, exits->count), rule->what, source);
	vp_say(&finding->advice, "%s", advice);
}

void vp_judge_traced_exits(const struct vp_figures *f, struct vp_judging *j)
{
	for (size_t group = 0; group < VP_EXIT_GROUPS; group++)
		if (!g_strcmp0(f->traced[group].category, j->rule->category))
			judge_exits(f, j, &f->traced[group]);
}

static bool has_own_finding(const struct vp_figures *f, const struct vp_exit_figures *exits)
{
	for (const struct vp_finding_rule *rule = vp_finding_rules;
	     rule < vp_finding_rules + VP_RULES; rule++)
		if (rule->category && !g_strcmp0(rule->category, exits->category) &&
		    stand_out(f, rule, exits))
			return true;
	return false;
}

void vp_judge_other_traced_exits(const struct vp_figures *f, struct vp_judging *j)
{
	struct vp_exit_figures rest = { 0 };
	for (size_t group = 0; group < VP_EXIT_GROUPS; group++)
		if (f->traced[group].count > 0 && !has_own_finding(f, &f->traced[group]))
			vp_exit_figures_add(&rest, &f->traced[group]);
	judge_exits(f, j, &rest);
}

/* Returns the exits that neither its halts nor its I/O explain. */
static double unexplained_exits(const struct vp_figures *f)
{
	double requests = fmax(vp_instance_value(f->vm, VP_COUNTER_DISK_REQUESTS), 0) +
			  fmax(vp_instance_value(f->vm, VP_COUNTER_NET_PACKETS), 0);
	return f->exits - EXITS_A_HALT * f->halt_exits - EXITS_A_REQUEST * requests;
}

/* Counters cannot tell what an exit cost, so this goes by all of the host's time on the vCPUs. */
static struct vp_vm_finding *judge_counted(const struct vp_figures *f, struct vp_judging *j,
					   bool come_often, const char *what)
{
	if (f->is_traced || !(comes_at(f, unexplained_exits(f), STORM_RATE) ||
			      (come_often && vp_stands_out(f, f->on_host, f->running))))
		return NULL;
	double lost = MAX(f->on_host, MIN(f->exits * LEAST_NS_AN_EXIT, f->running));
	struct vp_vm_finding *finding = vp_found(
		j, lost,
		"spends about %.0f%% of its running time in a storm of %.0f exits a second%s",
		vp_percent_of(lost, f->running), vp_each_second(f, f->exits), what);
	vp_say(&finding->advice, "record with --exits to see what causes them");
	return finding;
}

void vp_judge_counted_devices(const struct vp_figures *f, struct vp_judging *j)
{
	struct vp_vm_finding *finding =
		f->device_exits > f->exits / 2
			? judge_counted(f, j, comes_at(f, f->device_exits, VP_ABOVE_A_TICK),
					", most of them for an emulated device")
			: NULL;
	g_autofree char *device = finding ? vp_counted_device(f) : NULL;
	if (!device)
		return;
	static const struct vp_code_patterns direct_access = { .kernel = "read_port write_port" };
	struct vp_hot_match direct = vp_hot_match(f, &direct_access);
	vp_say(&finding->cause, "it keeps using %s", device);
	vp_say(&finding->advice, "%s",
	       remedy_for_device(
		       &(struct vp_exit_figures){ .cause = device, .function = direct.hottest }));
}

void vp_judge_counted_exits(const struct vp_figures *f, struct vp_judging *j)
{
	judge_counted(f, j, comes_at(f, unexplained_exits(f), VP_ABOVE_ALL_OF_A_TICK), "");
}

/* A little polling is what makes a busy guest's wake-ups quick. With KVM's default it harms
 * only where the host has no CPU to spare. */
void vp_judge_polling(const struct vp_figures *f, struct vp_judging *j)
{
	if (!vp_stands_out(f, f->polling, 2 * f->running))
		return;
	double limit = vp_instance_last(f->host, VP_COUNTER_HALT_POLL_LIMIT);
	int usual = !g_strcmp0(vp_instance_text(f->host, VP_COUNTER_HOST_ARCH), "aarch64")
			    ? DEFAULT_POLL_NS_ON_ARM64
			    : DEFAULT_POLL_NS;
	if (limit <= usual && vp_instance_rate(f->host, VP_COUNTER_HOST_IDLE) >= VP_SECOND / 2.0)
		return;
	struct vp_vm_finding *finding = vp_found(
		j, f->polling,
		"is idle while the host polls for its next wake-up, which takes %.0f%% of its "
		"CPU time, or %.0f%% of one CPU",
		vp_percent_of(f->polling, f->running), 100 * f->polling / f->window);
	vp_say(&finding->advice,
	       "lower halt_poll_ns, which holds for all VMs, if others need that time");
	if (limit > usual)
		vp_say(&finding->cause, "halt_poll_ns is %.0f, and its default is %d", limit,
		       usual);
	if (!(limit <= SHORT_POLL_NS))
		vp_remedy(finding, "echo %d > /sys/module/kvm/parameters/halt_poll_ns",
			  limit > usual ? usual : SHORT_POLL_NS);
}
