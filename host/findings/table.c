#include "host/findings/table.h"

#include "host/analysis/exit_cause.h"

/* A loss stands out if it is this much of the time in which the vCPUs wanted a CPU. */
#define OF_DEMAND 0.15
/* A nearly idle VM has large shares of nothing, so it must also be this much of one CPU. */
#define OF_ONE_CPU 0.10
#define STORMS "timer_storm ipi_storm"
#define ANY_EXITS STORMS " emulated_device memory_faults spinning interrupts exits"

const struct vp_finding_rule vp_finding_rules[] = {
	{ .kind = "throttling", .judge = vp_judge_quota },
	{ .kind = "crowded", .judge = vp_judge_crowding },
	{ .kind = "neighbour", .judge = vp_judge_neighbours },
	{ .kind = "halt_polling", .judge = vp_judge_polling },
	{ "timer_storm", vp_judge_traced_exits, NULL, VP_CATEGORY_TIMER, "to set its timer",
	  "have that program sleep less often, or raise its timer slack", VP_ABOVE_A_TICK },
	{ "ipi_storm", vp_judge_traced_exits, NULL, VP_CATEGORY_IPI, "to interrupt its other vCPUs",
	  "keep threads that wake each other on one vCPU, or turn on APICv or AVIC",
	  VP_ABOVE_A_TICK },
	{ "emulated_device", vp_judge_traced_exits, NULL, VP_CATEGORY_DEVICE,
	  "for an emulated device", NULL, 0 },
	{ "memory_faults", vp_judge_traced_exits, NULL, VP_CATEGORY_RAM,
	  "for RAM that the host has not mapped", NULL, 0 },
	{ "spinning", vp_judge_traced_exits, STORMS, VP_CATEGORY_SPIN, "because it spins",
	  "give each vCPU a host CPU of its own, so that no lock's holder is preempted, or have "
	  "the guest contend less",
	  VP_ABOVE_A_TICK },
	{ "interrupts", vp_judge_traced_exits, STORMS, VP_CATEGORY_INTERRUPT,
	  "for interrupts on its CPUs",
	  "steer the host's interrupts to other CPUs in /proc/irq/*/smp_affinity_list, or turn on "
	  "APICv or AVIC for the guest's",
	  2 * VP_ABOVE_A_TICK },
	{ "exits", vp_judge_traced_exits, NULL, VP_CATEGORY_CPUID, "for the CPUID instruction",
	  "have that code ask once and keep the answer", VP_ABOVE_A_TICK },
	{ "exits", vp_judge_other_traced_exits, STORMS " exits", NULL, "of several kinds",
	  "'virt-perf exits' shows which code makes them", VP_ABOVE_ALL_OF_A_TICK },
	{ .kind = "memory_faults", .judge = vp_judge_swapping, .follows = "memory_faults" },
	{ .kind = "emulated_device", .judge = vp_judge_counted_devices, .follows = ANY_EXITS },
	{ .kind = "exits", .judge = vp_judge_counted_exits, .follows = ANY_EXITS },
	{ 0 },
};

static bool is_a_symptom(const struct vp_finding_rule *rule, const GPtrArray *kinds)
{
	g_auto(GStrv) causes =
		rule->follows && kinds->len ? g_strsplit(rule->follows, " ", -1) : NULL;
	VP_EACH(const char, kind, kinds)
		if (causes && g_strv_contains((const char *const *)causes, kind))
			return true;
	return false;
}

void vp_judge(const struct vp_figures *f, vp_verdict_fn found, void *context)
{
	g_autoptr(GPtrArray) kinds = g_ptr_array_new();
	for (const struct vp_finding_rule *rule = vp_finding_rules; rule->kind; rule++) {
		struct vp_verdict verdict =
			is_a_symptom(rule, kinds) ? (struct vp_verdict){ 0 } : rule->judge(f, rule);
		if (!verdict.text)
			continue;
		g_ptr_array_add(kinds, (char *)rule->kind);
		found(rule->kind, &verdict, context);
		g_free(verdict.text);
	}
}

double vp_percent_of(double part, double whole)
{
	return whole > 0 ? MIN(100 * part / whole, 100) : 0;
}

bool vp_stands_out(const struct vp_figures *f, double lost_ns, double whole)
{
	return lost_ns >= OF_DEMAND * whole && lost_ns >= OF_ONE_CPU * f->window;
}

struct vp_verdict vp_verdict(double lost_ns, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	struct vp_verdict verdict = { .text = g_strdup_vprintf(format, arguments),
				      .lost_ns = lost_ns };
	va_end(arguments);
	return verdict;
}
