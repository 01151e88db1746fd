#include "host/findings/verdict.h"

#include "host/analysis/exit_totals.h"
#include "host/findings/table.h"

/* Returns an array of the totals for each VM's pid. The totals stay in `all`. */
static GHashTable *by_vm(const GPtrArray *all)
{
	GHashTable *lists =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	VP_EACH(struct vp_exit_total, total, all) {
		GPtrArray *list = g_hash_table_lookup(lists, GUINT_TO_POINTER(total->machine_pid));
		if (!list) {
			list = g_ptr_array_new();
			g_hash_table_insert(lists, GUINT_TO_POINTER(total->machine_pid), list);
		}
		g_ptr_array_add(list, total);
	}
	return lists;
}

static bool have_like(const GPtrArray *findings, const struct vp_vm_finding *wanted)
{
	VP_EACH(const struct vp_vm_finding, finding, findings)
		if (!strcmp(finding->kind, wanted->kind) &&
		    !g_strcmp0(finding->instance, wanted->instance))
			return true;
	return false;
}

/* What stood out while the rule held comes first, and is not said again of the whole. */
static void add_incident(struct vp_verdict *verdict, struct vp_verdict *of_incident,
			 const struct vp_times *times)
{
	const struct vp_times *incident = times->incident;
	for (guint i = verdict->findings->len; i--;)
		if (have_like(of_incident->findings, verdict->findings->pdata[i]))
			g_ptr_array_remove_index(verdict->findings, i);
	for (guint i = of_incident->findings->len; i--;) {
		struct vp_vm_finding *finding = g_ptr_array_steal_index(of_incident->findings, i);
		finding->vm = verdict->vm;
		vp_say(&finding->when, "In the %.0f s in which %s held (--time %.3f,%.3f)",
		       (double)incident->window_ns / VP_SECOND, times->rule,
		       (double)incident->extent.from / VP_SECOND,
		       (double)incident->extent.until / VP_SECOND);
		g_ptr_array_insert(verdict->findings, 0, finding);
	}
}

GPtrArray *vp_verdicts(const struct vp_times *times)
{
	GPtrArray *verdicts = g_ptr_array_new_with_free_func((GDestroyNotify)vp_verdict_free);
	g_autoptr(GPtrArray) totals = vp_exit_totals(times->exits, VP_BY_EVERYTHING, false);
	g_autoptr(GHashTable) exits = by_vm(totals);
	g_autoptr(GPtrArray) of_incident =
		times->incident ? vp_verdicts(times->incident) : g_ptr_array_new();
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		const struct vp_figures figures = vp_figures_of(
			times, vm, g_hash_table_lookup(exits, GUINT_TO_POINTER(vm->vm->pid)));
		struct vp_verdict *verdict = vp_judge(&figures);
		verdict->vm = vm;
		VP_EACH(struct vp_vm_finding, finding, verdict->findings)
			finding->vm = vm;
		VP_EACH(struct vp_verdict, other, of_incident)
			if (times->incident && other->vm->vm->pid == vm->vm->pid)
				add_incident(verdict, other, times);
		g_ptr_array_add(verdicts, verdict);
	}
	return verdicts;
}

static int by_rank(const void *a, const void *b)
{
	int order = !(*(struct vp_vm_finding *const *)a)->when -
		    !(*(struct vp_vm_finding *const *)b)->when;
	return order ? order : vp_finding_by_loss(a, b);
}

GPtrArray *vp_verdicts_rank(const GPtrArray *verdicts)
{
	GPtrArray *findings = g_ptr_array_new();
	VP_EACH(const struct vp_verdict, verdict, verdicts)
		g_ptr_array_extend(findings, verdict->findings, NULL, NULL);
	g_ptr_array_sort(findings, by_rank);
	return findings;
}

char *vp_finding_sentence(const struct vp_vm_finding *finding, const char *label)
{
	GString *text = g_string_new(NULL);
	if (finding->when)
		g_string_append_printf(text, "%s, ", finding->when);
	g_autofree char *name = vp_printable(label, SIZE_MAX);
	g_string_append_printf(text, "%s %s", name, finding->evidence);
	if (finding->cause)
		g_string_append_printf(text, "; %s", finding->cause);
	if (finding->advice)
		g_string_append_printf(text, "; %s", finding->advice);
	return g_string_free(text, FALSE);
}
