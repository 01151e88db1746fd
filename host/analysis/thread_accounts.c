#include "host/analysis/thread_accounts.h"

#include "host/base/vcpu_name.h"

static void free_account(void *pointer)
{
	struct vp_thread_account *account = pointer;
	g_clear_pointer(&account->cpus, g_array_unref);
	g_free(account);
}

void vp_thread_accounts_init(struct vp_thread_accounts *accounts)
{
	*accounts = (struct vp_thread_accounts){
		.all = g_ptr_array_new_with_free_func(free_account),
		.by_number = g_hash_table_new(g_int64_hash, g_int64_equal),
		.latest_by_tid = g_hash_table_new(NULL, NULL),
		.recent = g_new0(struct vp_thread_account *, VP_RECENT_ACCOUNTS),
	};
}

void vp_thread_accounts_clear(struct vp_thread_accounts *accounts)
{
	g_free(accounts->recent);
	g_hash_table_unref(accounts->latest_by_tid);
	g_hash_table_unref(accounts->by_number);
	g_ptr_array_unref(accounts->all);
}

struct vp_thread_account *vp_thread_accounts_of(const struct vp_thread_accounts *accounts,
						const struct vp_thread *thread)
{
	return thread ? g_hash_table_lookup(accounts->by_number, &thread->number) : NULL;
}

struct vp_thread_account *vp_thread_accounts_open(struct vp_thread_accounts *accounts,
						  const struct vp_thread *thread)
{
	struct vp_thread_account *account = vp_thread_accounts_of(accounts, thread);
	if (account)
		return account;
	account = g_new(struct vp_thread_account, 1);
	*account = (struct vp_thread_account){
		.pid = thread->pid, .tid = thread->tid, .number = thread->number, .thread = thread
	};
	g_ptr_array_add(accounts->all, account);
	g_hash_table_insert(accounts->by_number, &account->number, account);
	return account;
}

struct vp_thread_account *vp_thread_accounts_find(const struct vp_thread_accounts *accounts,
						  uint32_t tid, uint64_t time)
{
	struct vp_thread_account *account =
		g_hash_table_lookup(accounts->latest_by_tid, GUINT_TO_POINTER(tid));
	while (account && account->earlier && account->life.from > time)
		account = account->earlier;
	return account;
}

/* A thread that a vCPU starts has its name, and comes later. */
static int by_claim(const void *left, const void *right)
{
	const struct vp_thread_account *a = *(struct vp_thread_account *const *)left,
				       *b = *(struct vp_thread_account *const *)right;
	int order = vp_compare(a->pid, b->pid);
	order = order ? order : strcmp(a->name, b->name);
	order = order ? order : vp_compare(b->evidence, a->evidence);
	order = order ? order : vp_compare(a->life.from, b->life.from);
	/* Tids wrap, so they are counted from the process's own. */
	return order ? order : vp_compare(a->tid - a->pid, b->tid - b->pid);
}

/* Returns whether the tid that the table of VMs gives has since gone to another thread. */
static bool has_lost_tid(const struct vp_thread_table *threads,
			 const struct vp_thread_account *account, GHashTable *naming_vmms)
{
	uint32_t index;
	if (!account->thread->has_record && !account->has_host_sample)
		return vp_thread_table_find(threads, account->tid, VP_FOREVER) != account->thread;
	return account->name[0] && !vp_vcpu_name_parse(account->name, &index) &&
	       g_hash_table_contains(naming_vmms, GUINT_TO_POINTER(account->pid));
}

static void find_vcpus(const struct vp_thread_accounts *accounts,
		       const struct vp_thread_table *threads)
{
	g_autoptr(GPtrArray) named = g_ptr_array_new();
	g_autoptr(GHashTable) naming_vmms = g_hash_table_new(NULL, NULL);
	VP_EACH(struct vp_thread_account, account, accounts->all)
		if (vp_thread_vcpu_index(account->thread) != VP_NO_CPU) {
			g_ptr_array_add(named, account);
			g_hash_table_add(naming_vmms, GUINT_TO_POINTER(account->pid));
		}
	VP_EACH(struct vp_thread_account, account, accounts->all)
		account->is_vcpu = account->evidence == VP_VCPU_SEEN_IN_GUEST ||
				   (account->evidence == VP_VCPU_LISTED &&
				    !has_lost_tid(threads, account, naming_vmms));
	g_ptr_array_sort(named, by_claim);
	const struct vp_thread_account *before = NULL;
	VP_EACH(struct vp_thread_account, account, named) {
		account->is_vcpu |= !before || before->pid != account->pid ||
				    strcmp(before->name, account->name) != 0;
		before = account;
	}
}

static int by_number(const void *a, const void *b)
{
	return vp_compare((*(struct vp_thread_account *const *)a)->number,
			  (*(struct vp_thread_account *const *)b)->number);
}

void vp_thread_accounts_close(struct vp_thread_accounts *accounts,
			      const struct vp_thread_table *threads)
{
	/* A process goes by the name of its first thread. The array grows meanwhile. */
	for (guint i = 0; i < accounts->all->len; i++) {
		const struct vp_thread *thread =
			((struct vp_thread_account *)accounts->all->pdata[i])->thread;
		const struct vp_thread *leader =
			vp_thread_table_find(threads, thread->pid, thread->life.from);
		if (leader)
			vp_thread_accounts_open(accounts, leader);
	}
	g_ptr_array_sort(accounts->all, by_number);
	VP_EACH(struct vp_thread_account, account, accounts->all) {
		memcpy(account->name, account->thread->name, sizeof(account->name));
		account->life = account->thread->life;
		account->is_kernel_thread = account->thread->is_kernel_thread;
		account->earlier = vp_thread_accounts_find(accounts, account->tid, VP_FOREVER);
		g_hash_table_insert(accounts->latest_by_tid, GUINT_TO_POINTER(account->tid),
				    account);
	}
	find_vcpus(accounts, threads);
	VP_EACH(struct vp_thread_account, account, accounts->all)
		account->thread = NULL;
	g_clear_pointer(&accounts->recent, g_free);
}

void vp_cpu_uses_add(GArray **uses, uint64_t cpu, uint64_t period)
{
	if (!*uses)
		*uses = g_array_new(FALSE, FALSE, sizeof(struct vp_cpu_use));
	GArray *cpus = *uses;
	guint after = (guint)vp_upper_bound(cpus->data, cpus->len, sizeof(struct vp_cpu_use), cpu);
	if (!after || g_array_index(cpus, struct vp_cpu_use, after - 1).cpu != cpu)
		g_array_insert_vals(cpus, after++, &(struct vp_cpu_use){ cpu, 0 }, 1);
	struct vp_cpu_use *use = &g_array_index(cpus, struct vp_cpu_use, after - 1);
	use->period = vp_add_sat(use->period, period);
}

uint64_t vp_cpu_uses_of(const GArray *cpus, uint64_t cpu)
{
	size_t after =
		cpus ? vp_upper_bound(cpus->data, cpus->len, sizeof(struct vp_cpu_use), cpu) : 0;
	const struct vp_cpu_use *use =
		after ? &g_array_index(cpus, struct vp_cpu_use, after - 1) : NULL;
	return use && use->cpu == cpu ? use->period : 0;
}

const char *vp_thread_role(const struct vp_thread_account *thread)
{
	/* QEMU names its threads only with debug-threads=on, which libvirt gives. */
	static const char *const roles[][2] = {
		{ "vhost-", "vhost" },
		{ "IO ", "iothread" },
		{ "worker", "I/O worker" },
		{ "iou-", "I/O worker" },
		{ "vnc_worker", "display" },
		{ "SPICE", "display" },
		{ "live_migration", "migration" },
		{ "multifd", "migration" },
		{ "mig/", "migration" },
		{ "kvm-pit/", "PIT" },
		{ "kvm-nx-lpage", "huge page recovery" },
	};
	for (size_t i = 0; i < VP_COUNT(roles); i++)
		if (g_str_has_prefix(thread->name, roles[i][0]))
			return roles[i][1];
	return thread->tid == thread->pid ? "main loop" : "other";
}
