#include "host/analysis/users.h"

static void clear_user(void *user)
{
	g_free(((struct vp_user *)user)->name);
}

static GHashTable *new_sums(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static void add(GHashTable *sums, const char *name, uint64_t ns)
{
	const uint64_t *before = g_hash_table_lookup(sums, name);
	uint64_t sum = vp_add_sat(before ? *before : 0, ns);
	g_hash_table_insert(sums, g_strdup(name), g_memdup2(&sum, sizeof(sum)));
}

static int by_time(const void *left, const void *right)
{
	const struct vp_user *a = left, *b = right;
	int order = vp_compare(b->ns, a->ns);
	return order ? order : strcmp(a->name, b->name);
}

static GArray *ranked(GHashTable *sums)
{
	GArray *users = g_array_new(FALSE, FALSE, sizeof(struct vp_user));
	g_array_set_clear_func(users, clear_user);
	GHashTableIter each;
	if (sums)
		g_hash_table_iter_init(&each, sums);
	for (void *name, *ns; sums && g_hash_table_iter_next(&each, &name, &ns);)
		if (*(uint64_t *)ns)
			g_array_append_vals(
				users, &(struct vp_user){ g_strdup(name), *(uint64_t *)ns }, 1);
	g_array_sort(users, by_time);
	return users;
}

GArray *vp_users_by_role(const struct vp_accounting *accounting, const struct vp_vm_account *vm)
{
	g_autoptr(GHashTable) sums = new_sums();
	g_autoptr(GList) threads = g_hash_table_get_values(accounting->threads);
	for (const GList *link = threads; link; link = link->next) {
		const struct vp_thread_account *thread = link->data;
		if (thread->vm == vm && !thread->is_vcpu)
			add(sums, vp_thread_role(thread), thread->use.ns);
	}
	return ranked(sums);
}

GArray *vp_users_of_host(const struct vp_accounting *accounting)
{
	g_autoptr(GHashTable) sums = new_sums();
	g_autoptr(GList) threads = g_hash_table_get_values(accounting->threads);
	for (const GList *link = threads; link; link = link->next) {
		const struct vp_thread_account *thread = link->data;
		if (thread->vm || !thread->tid)
			continue;
		const struct vp_thread_account *leader =
			vp_accounting_thread(accounting, thread->pid);
		const char *name = leader && leader->name[0] ? leader->name : thread->name;
		g_autofree char *printable = vp_printable(name[0] ? name : "unknown", 15);
		add(sums, printable, thread->use.ns);
	}
	return ranked(sums);
}

GArray *vp_users_ahead_of(const struct vp_vm_times *vm)
{
	return ranked(vm->behind);
}

static double part_on(const struct vp_thread_account *thread, const uint64_t *cpus)
{
	int shared = 0, all = 0;
	for (unsigned i = 0; i < VP_CPU_SET_WORDS; i++) {
		shared += __builtin_popcountll(thread->cpus[i] & cpus[i]);
		all += __builtin_popcountll(thread->cpus[i]);
	}
	return all ? (double)shared / all : 0;
}

/* A thread that was also sampled elsewhere counts by the part of its CPUs that they share. */
static GArray *users_beside(const struct vp_accounting *accounting, const struct vp_vm_times *vm)
{
	uint64_t cpus[VP_CPU_SET_WORDS] = { 0 };
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		for (unsigned i = 0; i < VP_CPU_SET_WORDS; i++)
			cpus[i] |= vcpu->thread->cpus[i];
	g_autoptr(GHashTable) sums = new_sums();
	g_autoptr(GList) threads = g_hash_table_get_values(accounting->threads);
	for (const GList *link = threads; link; link = link->next) {
		const struct vp_thread_account *thread = link->data;
		if (thread->vm == vm->vm || !thread->tid || part_on(thread, cpus) <= 0)
			continue;
		g_autofree char *owner = vp_accounting_owner(accounting, thread->tid);
		double ns = (double)thread->use.ns + (double)thread->in_guest.ns;
		add(sums, owner, (uint64_t)MIN(ns * part_on(thread, cpus), 0x1p63));
	}
	return ranked(sums);
}

uint64_t vp_users_total(const GArray *users)
{
	uint64_t ns = 0;
	for (guint i = 0; i < users->len; i++)
		ns = vp_add_sat(ns, g_array_index(users, struct vp_user, i).ns);
	return ns;
}

GArray *vp_neighbours_of(const struct vp_accounting *accounting, const struct vp_vm_times *vm)
{
	GArray *users = vm->behind ? vp_users_ahead_of(vm) : users_beside(accounting, vm);
	for (guint i = users->len; i--;) {
		const char *name = g_array_index(users, struct vp_user, i).name;
		if (!strcmp(name, VP_HOST_LABEL "/idle") ||
		    !strcmp(name, VP_HOST_LABEL "/unknown") || !strcmp(name, vm->vm->label))
			g_array_remove_index(users, i);
	}
	return users;
}
