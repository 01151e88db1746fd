#include "host/findings/table.h"

#include "host/analysis/exit_cause.h"

#include <libvirt/libvirt.h>

/* A loss stands out if it is this much of the time in which the vCPUs wanted a CPU. */
#define OF_DEMAND 0.15
/* A nearly idle VM has large shares of nothing, so it must also be this much of one CPU. */
#define OF_ONE_CPU 0.10
/* A VM is bound by what it keeps busy for this part of the time, and idle below the other. */
#define FLAT_OUT 0.8
#define IDLE 0.1
/* A reader that failed for less of the interval than this has still read enough. */
#define MOSTLY_UNREAD 0.5

_Static_assert(VP_RULES <= 64, "each rule needs a bit in `follows`");

const struct vp_finding_rule vp_finding_rules[VP_RULES] = {
#define RULE(id, its_kind, its_judge, ...) \
	[VP_RULE_##id] = { .kind = its_kind, .judge = its_judge, __VA_ARGS__ },
#include "host/findings/rules.def"
};

/* The caller frees the result. */
static char *G_GNUC_PRINTF(1, 0) printable_vprintf(const char *format, va_list arguments)
{
	g_autofree char *text = g_strdup_vprintf(format, arguments);
	return vp_printable(text, SIZE_MAX);
}

static void free_finding(void *pointer)
{
	struct vp_vm_finding *finding = pointer;
	char *const texts[] = { finding->evidence, finding->cause,    finding->advice,
				finding->remedy,   finding->instance, finding->when };
	for (size_t i = 0; i < VP_COUNT(texts); i++)
		g_free(texts[i]);
	g_ptr_array_unref(finding->symptoms);
	g_ptr_array_unref(finding->words);
	g_free(finding);
}

struct vp_vm_finding *vp_found(struct vp_judging *j, double lost_ns, const char *evidence, ...)
{
	va_list arguments;
	va_start(arguments, evidence);
	struct vp_vm_finding *finding = g_new(struct vp_vm_finding, 1);
	*finding = (struct vp_vm_finding){ .kind = j->rule->kind,
					   .lost_ns = (uint64_t)fmin(fmax(lost_ns, 0), 0x1p63),
					   .evidence = printable_vprintf(evidence, arguments),
					   .follows = j->rule->follows,
					   .symptoms = g_ptr_array_new_with_free_func(free_finding),
					   .rule = (unsigned)(j->rule - vp_finding_rules),
					   .words = g_ptr_array_new_with_free_func(g_free) };
	va_end(arguments);
	g_ptr_array_add(j->verdict->findings, finding);
	return finding;
}

void vp_say(char **text, const char *format, ...)
{
	/* The old text can be among the arguments. */
	char *before = *text;
	va_list arguments;
	va_start(arguments, format);
	*text = printable_vprintf(format, arguments);
	va_end(arguments);
	g_free(before);
}

void vp_bound_by(struct vp_judging *j, double part, const char *what, ...)
{
	struct vp_verdict *verdict = j->verdict;
	if (!(part > verdict->bound_part))
		return;
	va_list arguments;
	va_start(arguments, what);
	g_free(verdict->bound_by);
	verdict->bound_by = printable_vprintf(what, arguments);
	va_end(arguments);
	verdict->bound_area = j->rule->area;
	verdict->bound_part = part;
}

static void free_unexamined(void *unexamined)
{
	g_free(((struct vp_unexamined *)unexamined)->why);
	g_free(unexamined);
}

static void add_unexamined(struct vp_verdict *verdict, enum vp_area area, const char *why)
{
	guint place = 0;
	VP_EACH(const struct vp_unexamined, known, verdict->unexamined) {
		if (known->area == area && !strcmp(known->why, why))
			return;
		place += known->area <= area;
	}
	const struct vp_unexamined unexamined = { area, g_strdup(why) };
	g_ptr_array_insert(verdict->unexamined, (gint)place,
			   g_memdup2(&unexamined, sizeof(unexamined)));
}

void vp_unexamined(struct vp_judging *j, const char *why, ...)
{
	va_list arguments;
	va_start(arguments, why);
	g_autofree char *text = printable_vprintf(why, arguments);
	va_end(arguments);
	add_unexamined(j->verdict, j->rule->area, text);
}

void vp_verdict_free(struct vp_verdict *verdict)
{
	if (!verdict)
		return;
	g_free(verdict->time);
	g_free(verdict->bound_by);
	g_ptr_array_unref(verdict->findings);
	g_ptr_array_unref(verdict->unexamined);
	g_free(verdict);
}

/* Two rules can also find the same thing in two ways, and the later one then gives way. What holds
 * up one disk or interface does not explain another. */
static bool is_symptom_of(const struct vp_vm_finding *finding, const struct vp_vm_finding *other)
{
	if (finding->instance && other->instance &&
	    strcmp(finding->instance, other->instance) != 0 &&
	    vp_finding_rules[finding->rule].area == vp_finding_rules[other->rule].area)
		return false;
	return finding != other &&
	       (finding->follows >> other->rule & 1 ||
		(finding->rule > other->rule && !strcmp(finding->kind, other->kind) &&
		 !g_strcmp0(finding->instance, other->instance)));
}

/* Returns the costliest finding of which this one is a symptom, or NULL. */
static struct vp_vm_finding *cause_of(const GPtrArray *findings,
				      const struct vp_vm_finding *finding)
{
	struct vp_vm_finding *cause = NULL;
	VP_EACH(struct vp_vm_finding, other, findings)
		if (is_symptom_of(finding, other) && (!cause || other->lost_ns > cause->lost_ns))
			cause = other;
	return cause;
}

/* Each finding is folded into the start of its chain of causes. In a circle of causes, the last one
 * that is left stays. */
static void fold_symptoms(GPtrArray *findings)
{
	guint count = findings->len;
	g_autoptr(GPtrArray) all = g_ptr_array_new();
	g_ptr_array_extend(all, findings, NULL, NULL);
	for (guint i = count; i--;) {
		struct vp_vm_finding *finding = findings->pdata[i], *root = NULL;
		guint steps = 0;
		for (struct vp_vm_finding *next = cause_of(all, finding);
		     next && next != finding && steps++ < count; next = cause_of(all, next))
			root = g_ptr_array_find(findings, next, NULL) ? next : root;
		if (!root)
			continue;
		root->lost_ns = MAX(root->lost_ns, finding->lost_ns);
		g_ptr_array_add(root->symptoms, g_ptr_array_steal_index(findings, i));
		while (finding->symptoms->len)
			g_ptr_array_add(root->symptoms,
					g_ptr_array_steal_index(finding->symptoms, 0));
	}
}

int vp_finding_by_loss(const void *a, const void *b)
{
	return vp_compare((*(struct vp_vm_finding *const *)b)->lost_ns,
			  (*(struct vp_vm_finding *const *)a)->lost_ns);
}

/* Returns what keeps a domain from running at the end of the interval, or NULL. */
static const char *why_stopped(const struct vp_instance *vm)
{
	double state = vp_instance_last(vm, VP_COUNTER_DOMAIN_STATE);
	if (state == VIR_DOMAIN_PAUSED)
		return vp_instance_last(vm, VP_COUNTER_STATE_REASON) == VIR_DOMAIN_PAUSED_IOERROR
			       ? "is paused after an I/O error or a full disk, which 'virsh "
				 "domblkerror' shows"
			       : "is paused";
	return state == VIR_DOMAIN_PMSUSPENDED ? "has suspended itself"
	       : state == VIR_DOMAIN_CRASHED   ? "has crashed"
					       : NULL;
}

static void describe_time(const struct vp_figures *f, struct vp_judging *j)
{
	struct vp_verdict *verdict = j->verdict;
	double steal = vp_instance_value(f->vm, VP_COUNTER_STEAL_SHARE),
	       asleep = vp_instance_value(f->vm, VP_COUNTER_ASLEEP_SHARE),
	       cpu = vp_instance_shown(f->vm, VP_COUNTER_VM_CPU), runs = 100 - steal - asleep;
	const char *stopped = why_stopped(f->vm);
	if (!isnan(runs))
		vp_say(&verdict->time,
		       "%sruns for %.0f%% of its vCPUs' time, waits for a CPU for %.0f%% and "
		       "sleeps "
		       "for %.0f%%",
		       runs + steal < 100 * IDLE && !stopped && !verdict->bound_by &&
				       !verdict->findings->len
			       ? "is mostly idle: it "
			       : "",
		       fmax(runs, 0), steal, asleep);
	else if (!isnan(cpu))
		vp_say(&verdict->time, "uses %.0f%% of one CPU", cpu);
	else
		vp_say(&verdict->time, "has no recorded CPU time");
	if (stopped)
		vp_say(&verdict->time, "%s. In this time it %s", stopped, verdict->time);
	if (runs >= 100 * FLAT_OUT)
		vp_bound_by(j, runs / 100, "its CPUs");
	else if (!isnan(runs) && f->busiest_part >= FLAT_OUT && !verdict->bound_by)
		vp_bound_by(j, f->busiest_part, "one of its vCPUs");
	/* What a finding holds it back from is not what it is bound by. */
	VP_EACH(const struct vp_vm_finding, finding, verdict->findings)
		if (vp_finding_rules[finding->rule].area == verdict->bound_area)
			g_clear_pointer(&verdict->bound_by, g_free);
}

static void add_unread(struct vp_verdict *verdict, const struct vp_instance *owner)
{
	const GPtrArray *readers = vp_instance_list(owner, VP_SCOPE_READER);
	VP_EACH(const struct vp_instance, reader, readers) {
		const char *name = vp_instance_name(reader);
		for (enum vp_area area = 0; area < VP_AREAS; area++)
			if (g_str_has_prefix(name, vp_area_name(area)) &&
			    vp_instance_value(reader, VP_COUNTER_UNREAD) >= MOSTLY_UNREAD)
				add_unexamined(verdict, area,
					       vp_instance_text(reader, VP_COUNTER_UNREAD));
	}
}

static void describe_coverage(const struct vp_figures *f, struct vp_verdict *verdict)
{
	add_unread(verdict, f->vm);
	add_unread(verdict, f->host);
	VP_EACH_COUNTER(counter)
	if (vp_counter_rows[counter].examines && !isnan(vp_instance_value(f->vm, counter)))
		verdict->is_examined[vp_counter_rows[counter].area] = true;
	bool has_reason[VP_AREAS] = { 0 };
	VP_EACH(const struct vp_unexamined, unexamined, verdict->unexamined)
		has_reason[unexamined->area] = true;
	for (enum vp_area area = 0; area < VP_AREAS; area++)
		if (!verdict->is_examined[area] && !has_reason[area])
			add_unexamined(verdict, area, "no such counters were recorded");
}

struct vp_verdict *vp_judge(const struct vp_figures *f)
{
	struct vp_verdict *verdict = g_new0(struct vp_verdict, 1);
	verdict->findings = g_ptr_array_new_with_free_func(free_finding);
	verdict->unexamined = g_ptr_array_new_with_free_func(free_unexamined);
	struct vp_judging j = { f, NULL, verdict };
	for (j.rule = vp_finding_rules; f->window > 0 && j.rule < vp_finding_rules + VP_RULES;
	     j.rule++)
		j.rule->judge(f, &j);
	fold_symptoms(verdict->findings);
	g_ptr_array_sort(verdict->findings, vp_finding_by_loss);
	j.rule = &(const struct vp_finding_rule){ .area = VP_AREA_CPU };
	describe_time(f, &j);
	describe_coverage(f, verdict);
	return verdict;
}

double vp_each_second(const struct vp_figures *f, double count)
{
	return count * VP_SECOND / f->window;
}

double vp_percent_of(double part, double whole)
{
	return whole > 0 ? MIN(100 * part / whole, 100) : 0;
}

bool vp_stands_out(const struct vp_figures *f, double lost_ns, double whole)
{
	return lost_ns >= OF_DEMAND * whole && lost_ns >= OF_ONE_CPU * f->window;
}
