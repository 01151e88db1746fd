#include "host/findings/findings.h"

#include "host/analysis/exit_totals.h"
#include "host/findings/table.h"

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

struct judging {
	const struct vp_vm_times *vm;
	GArray *findings;
};

static void add_finding(const char *kind, const struct vp_verdict *verdict, void *context)
{
	const struct judging *j = context;
	g_autofree char *sentence = g_strconcat(j->vm->vm->label, " ", verdict->text, NULL);
	const struct vp_vm_finding finding = { j->vm, kind, (uint64_t)MIN(verdict->lost_ns, 0x1p63),
					       vp_printable(sentence, SIZE_MAX),
					       verdict->neighbour };
	g_array_append_val(j->findings, finding);
}

/* A storm stands out by its rate alone, so it needs no states. It is then held against at least one
 * busy vCPU. */
static double running_by_samples(const struct vp_times *times, const struct vp_vm_account *vm)
{
	double running = 0;
	for (enum vp_share share = 0; share <= VP_SHARE_VCPU; share++)
		running += (double)vm->use[share].ns;
	return MAX(running, (double)times->window_ns);
}

GArray *vp_vm_findings(const struct vp_times *times)
{
	g_autoptr(GArray) findings = g_array_new(FALSE, FALSE, sizeof(struct vp_vm_finding));
	g_array_set_clear_func(findings, clear_finding);
	g_autoptr(GPtrArray) totals = vp_exit_totals(times->exits, VP_BY_EVERYTHING, false);
	g_autoptr(GHashTable) exits = by_vm(totals);
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		if (!times->window_ns)
			continue;
		struct vp_figures figures = vp_figures_of(
			times, vm, g_hash_table_lookup(exits, GUINT_TO_POINTER(vm->vm->pid)));
		if (vm->source == VP_TIMES_UNKNOWN)
			figures.running = figures.demand = running_by_samples(times, vm->vm);
		vp_judge(&figures, add_finding, &(struct judging){ vm, findings });
	}
	g_array_sort(findings, by_loss);
	return times->incident ? after_incident(times, findings) : g_steal_pointer(&findings);
}
