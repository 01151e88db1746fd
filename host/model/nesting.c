#include "host/model/nesting.h"

#include "host/model/limits.h"

#include <stdlib.h>

struct vmm_list {
	uint64_t from;
	GArray *pids; /* NULL past the limit, where any process may be a VMM */
	bool is_complete;
};

struct vp_nesting {
	GArray *runs;  /* vp_nested_runs, in order and apart */
	GArray *lists; /* each holds until the next */
	size_t pids_held;
	bool has_ever_run;
};

static void clear_list(void *list)
{
	g_clear_pointer(&((struct vmm_list *)list)->pids, g_array_unref);
}

struct vp_nesting *vp_nesting_new(void)
{
	struct vp_nesting *n = g_new0(struct vp_nesting, 1);
	n->runs = g_array_new(FALSE, FALSE, sizeof(struct vp_nested_runs));
	n->lists = g_array_new(FALSE, FALSE, sizeof(struct vmm_list));
	g_array_set_clear_func(n->lists, clear_list);
	return n;
}

void vp_nesting_free(struct vp_nesting *n)
{
	g_array_unref(n->runs);
	g_array_unref(n->lists);
	g_free(n);
}

void vp_nesting_add_runs(struct vp_nesting *n, const struct vp_nested_runs *runs)
{
	struct vp_nested_runs *last =
		n->runs->len ? &g_array_index(n->runs, struct vp_nested_runs, n->runs->len - 1)
			     : NULL;
	struct vp_nested_runs next = *runs;
	n->has_ever_run |= runs->has_ever_run || runs->has_run;
	next.times.from = MAX(next.times.from, last ? last->times.until : 0);
	if (next.times.from >= next.times.until)
		return;
	if (last && last->times.until == next.times.from && last->has_run == next.has_run)
		last->times.until = next.times.until;
	else
		g_array_append_val(n->runs, next);
}

static int by_id(const void *a, const void *b)
{
	return vp_compare(*(const uint32_t *)a, *(const uint32_t *)b);
}

static size_t weight_of(const struct vmm_list *list)
{
	const size_t of_an_empty_one = 16;
	return list->pids ? of_an_empty_one + list->pids->len : 0;
}

void vp_nesting_set_vmms(struct vp_nesting *n, uint64_t from, uint64_t error, GArray *pids,
			 bool is_complete)
{
	const struct vmm_list *last =
		n->lists->len ? &g_array_index(n->lists, struct vmm_list, n->lists->len - 1) : NULL;
	if (!last && !pids)
		return;
	struct vmm_list next = { .pids = pids ? pids : g_array_new(FALSE, FALSE, sizeof(uint32_t)),
				 .is_complete = is_complete };
	g_array_sort(next.pids, by_id);
	/* A VMM counts from the earliest time at which it can have come, up to the latest. */
	bool has_shrunk = last && (!last->pids || next.pids->len < last->pids->len);
	next.from = has_shrunk ? vp_add_sat(from, error) : vp_sub_sat(from, error);
	next.from = MAX(next.from, last ? last->from : 0);
	if (n->pids_held + weight_of(&next) > VP_MAX_VMM_ENTRIES)
		clear_list(&next);
	n->pids_held += weight_of(&next);
	if (next.pids || !last || last->pids)
		g_array_append_val(n->lists, next);
}

/* Returns how many entries of an array begin by that time. */
static guint begun_by(const GArray *array, uint64_t time)
{
	return (guint)vp_upper_bound(array->data, array->len,
				     g_array_get_element_size((GArray *)array), time);
}

void vp_nesting_prune(struct vp_nesting *n, uint64_t before)
{
	g_array_remove_range(n->runs, 0, MAX(begun_by(n->runs, before), 1) - 1);
	guint gone = MAX(begun_by(n->lists, before), 1) - 1;
	for (guint i = 0; i < gone; i++)
		n->pids_held -= weight_of(&g_array_index(n->lists, struct vmm_list, i));
	g_array_remove_range(n->lists, 0, gone);
}

/* Returns NULL if KVM's counters were not read around that time. */
static const struct vp_nested_runs *runs_at(const struct vp_nesting *n, uint64_t time,
					    struct vp_span *same)
{
	const struct vp_nested_runs *all = (void *)n->runs->data;
	guint begun = begun_by(n->runs, time);
	if (begun < n->runs->len)
		same->until = MIN(same->until, all[begun].times.from);
	return begun && vp_span_divide(same, all[begun - 1].times, time) ? &all[begun - 1] : NULL;
}

static const struct vmm_list *list_at(const struct vp_nesting *n, uint64_t time,
				      struct vp_span *same)
{
	const struct vmm_list *all = (void *)n->lists->data;
	guint begun = begun_by(n->lists, time);
	vp_span_narrow(same,
		       (struct vp_span){ begun ? all[begun - 1].from : 0,
					 begun < n->lists->len ? all[begun].from : VP_FOREVER });
	return begun ? &all[begun - 1] : NULL;
}

struct vp_nested_samples vp_nesting_at(const struct vp_nesting *n, uint64_t time,
				       struct vp_span *same)
{
	const struct vp_nested_runs *runs = runs_at(n, time, same);
	if (runs && !runs->has_run)
		return (struct vp_nested_samples){ 0 };
	const struct vmm_list *list = list_at(n, time, same);
	bool has_vmms = list && (!list->pids || list->pids->len);
	if (!runs && !n->has_ever_run)
		return (struct vp_nested_samples){ has_vmms, has_vmms ? list->pids : NULL };
	/* A hypervisor that the agent does not see, such as Xen below it, can be behind any sample.
	 */
	return (struct vp_nested_samples){ true,
					   has_vmms && list->is_complete ? list->pids : NULL };
}

bool vp_nested_samples_include(const struct vp_nested_samples *samples, uint32_t id)
{
	return bsearch(&id, samples->vmms->data, samples->vmms->len, sizeof(id), by_id) != NULL;
}
