#include "host/analysis/ranking.h"

#include "host/analysis/culprits.h"
#include "host/base/string_hash.h"

static void clear_ranked(void *ranked)
{
	g_free(((struct vp_ranked *)ranked)->name);
}

static GHashTable *new_sums(void)
{
	return g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free);
}

static void add(GHashTable *sums, const char *name, uint64_t ns)
{
	const uint64_t *before = g_hash_table_lookup(sums, name);
	uint64_t sum = vp_add_sat(before ? *before : 0, ns);
	g_hash_table_insert(sums, g_strdup(name), g_memdup2(&sum, sizeof(sum)));
}

static int by_time(const void *left, const void *right)
{
	const struct vp_ranked *a = left, *b = right;
	int order = vp_compare(b->ns, a->ns);
	return order ? order : strcmp(a->name, b->name);
}

static GArray *ranked(GHashTable *sums)
{
	GArray *ranking = g_array_new(FALSE, FALSE, sizeof(struct vp_ranked));
	g_array_set_clear_func(ranking, clear_ranked);
	GHashTableIter each;
	g_hash_table_iter_init(&each, sums);
	for (void *name, *ns; g_hash_table_iter_next(&each, &name, &ns);)
		if (*(uint64_t *)ns)
			g_array_append_vals(
				ranking, &(struct vp_ranked){ g_strdup(name), *(uint64_t *)ns }, 1);
	g_array_sort(ranking, by_time);
	return ranking;
}

GArray *vp_rank_roles(const struct vp_vm_account *vm)
{
	g_autoptr(GHashTable) sums = new_sums();
	VP_EACH(const struct vp_thread_account, thread, vm->others)
		add(sums, vp_thread_role(thread), thread->use.ns);
	return ranked(sums);
}

static GArray *programs(const struct vp_accounting *accounting, bool of_profiler)
{
	g_autoptr(GHashTable) sums = new_sums();
	VP_EACH(const struct vp_thread_account, thread, accounting->threads.all)
		if (!thread->vm && thread->tid && thread->use.ns &&
		    of_profiler == (thread->party->kind == VP_PARTY_PROFILER))
			add(sums, thread->party->name + strlen(VP_HOST_LABEL "/"), thread->use.ns);
	return ranked(sums);
}

GArray *vp_rank_host_programs(const struct vp_accounting *accounting)
{
	return programs(accounting, false);
}

GArray *vp_rank_profiler(const struct vp_accounting *accounting)
{
	return programs(accounting, true);
}

GArray *vp_rank_ahead_of(const struct vp_vm_times *vm)
{
	g_autoptr(GHashTable) sums = new_sums();
	for (guint i = 0; vm->behind && i < vm->culprits->len; i++) {
		const struct vp_culprit *culprit =
			&g_array_index(vm->culprits, struct vp_culprit, i);
		if (culprit->party->kind != VP_PARTY_PROFILER)
			add(sums, culprit->party->name, culprit->ns);
	}
	return ranked(sums);
}

uint64_t vp_ranking_total(const GArray *ranking)
{
	uint64_t ns = 0;
	for (guint i = 0; i < ranking->len; i++)
		ns = vp_add_sat(ns, g_array_index(ranking, struct vp_ranked, i).ns);
	return ns;
}
