#include "host/analysis/parties.h"

#include "host/base/string_hash.h"

/* Affinity and priority do not move most of these threads, so each has its own remedy. */
static const struct {
	const char *prefix, *remedy;
} kernel_threads[] = {
	{ "kworker",
	  "find what queues its work with 'perf record -a -e workqueue:workqueue_queue_work', "
	  "and keep it off those CPUs in /sys/devices/virtual/workqueue/cpumask" },
	{ "ksoftirqd",
	  "steer the host's interrupts to other CPUs in /proc/irq/*/smp_affinity_list" },
	{ "irq/", "steer that interrupt to other CPUs in /proc/irq/*/smp_affinity_list" },
	{ "kswapd", "the host is short of memory, so free some" },
	{ "kcompactd",
	  "lower the sysctl vm.compaction_proactiveness, or give the VMs reserved huge pages" },
	{ "khugepaged", "lower /sys/kernel/mm/transparent_hugepage/khugepaged/pages_to_scan" },
	{ "ksmd", "lower /sys/kernel/mm/ksm/pages_to_scan" },
	{ "migration/", NULL },
	{ "rcu_", NULL },
	{ "rcuc/", NULL },
	{ "ktimers/", NULL },
	{ "idle_inject/", NULL },
};

static const struct vp_party unknown = { .kind = VP_PARTY_UNKNOWN,
					 .name = (char *)VP_HOST_LABEL "/unknown" };
static const struct vp_party idle = { .kind = VP_PARTY_IDLE,
				      .name = (char *)VP_HOST_LABEL "/idle" };

void vp_party_free(void *party)
{
	g_free(((struct vp_party *)party)->name);
	g_free(party);
}

/* Debian's perf is perf_VERSION, and perf-exec is the command that perf is about to run. */
static bool is_profiler(const char *name)
{
	return g_str_has_prefix(name, "virt-perf") || !strcmp(name, "perf") ||
	       !strcmp(name, "perf-exec") ||
	       (g_str_has_prefix(name, "perf_") && g_ascii_isdigit(name[strlen("perf_")]));
}

static bool is_management(const char *name)
{
	static const char *const names[] = { "libvirtd",       "virtqemud",	  "virtlogd",
					     "virt-aa-helper", "apparmor_parser", NULL };
	return g_strv_contains(names, name);
}

static struct vp_party party_of_program(const struct vp_thread_account *leader)
{
	struct vp_party party = { .kind = leader->is_kernel_thread ? VP_PARTY_KERNEL
								   : VP_PARTY_PROGRAM,
				  .pid = leader->pid,
				  .is_management = is_management(leader->name) };
	for (size_t i = 0; i < VP_COUNT(kernel_threads); i++)
		if (g_str_has_prefix(leader->name, kernel_threads[i].prefix)) {
			party.kind = VP_PARTY_KERNEL;
			party.remedy = kernel_threads[i].remedy;
		}
	party.kind = is_profiler(leader->name) ? VP_PARTY_PROFILER : party.kind;
	/* What follows a slash in the name of a kernel's thread is its CPU or its number. */
	g_autofree char *name = vp_printable(leader->name, party.kind == VP_PARTY_KERNEL
								   ? strcspn(leader->name, "/")
								   : VP_MAX_COMM);
	party.name = g_strconcat(VP_HOST_LABEL "/", name, NULL);
	return party;
}

static guint hash_party(const void *party)
{
	return vp_string_hash(((const struct vp_party *)party)->name);
}

static gboolean same_party(const void *left, const void *right)
{
	const struct vp_party *a = left, *b = right;
	return a->kind == b->kind && a->vm == b->vm && !strcmp(a->name, b->name);
}

static const struct vp_party *party_of(struct vp_accounting *accounting, GHashTable *known,
				       const struct vp_thread_account *thread)
{
	const struct vp_thread_account *leader =
		thread->pid ? vp_thread_accounts_find(&accounting->threads, thread->pid,
						      thread->life.from)
			    : NULL;
	leader = leader && leader->name[0] ? leader : thread;
	if (!thread->tid)
		return &idle;
	if (thread->tid == UINT32_MAX || (!thread->vm && !leader->name[0]))
		return &unknown;
	struct vp_party wanted =
		thread->vm ? (struct vp_party){ .kind = thread->is_vcpu ? VP_PARTY_VCPUS
									: VP_PARTY_VMM,
						.name = g_strdup(thread->vm->label),
						.vm = thread->vm }
			   : party_of_program(leader);
	struct vp_party *party = g_hash_table_lookup(known, &wanted);
	if (party) {
		g_free(wanted.name);
		return party;
	}
	party = g_memdup2(&wanted, sizeof(wanted));
	g_ptr_array_add(accounting->parties, party);
	g_hash_table_add(known, party);
	return party;
}

/* A remedy names one process, so this takes the busiest of those with one name. */
static void choose_pids(const struct vp_accounting *accounting)
{
	g_autoptr(GHashTable) by_pid = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GHashTable) by_party = g_hash_table_new(NULL, NULL);
	VP_EACH(const struct vp_thread_account, thread, accounting->threads.all) {
		if (thread->party->kind != VP_PARTY_PROGRAM)
			continue;
		uint64_t *period = g_hash_table_lookup(by_pid, GUINT_TO_POINTER(thread->pid));
		if (!period) {
			period = g_new0(uint64_t, 1);
			g_hash_table_insert(by_pid, GUINT_TO_POINTER(thread->pid), period);
		}
		*period = vp_add_sat(*period, thread->use.period);
		const uint64_t *most = g_hash_table_lookup(by_party, thread->party);
		if (!most || *period > *most) {
			g_hash_table_insert(by_party, (void *)thread->party, period);
			((struct vp_party *)thread->party)->pid = thread->pid;
		}
	}
}

void vp_parties_assign(struct vp_accounting *accounting)
{
	g_autoptr(GHashTable) known = g_hash_table_new(hash_party, same_party);
	VP_EACH(struct vp_thread_account, thread, accounting->threads.all)
		thread->party = party_of(accounting, known, thread);
	choose_pids(accounting);
}

const struct vp_party *vp_party_of_nobody(bool is_idle)
{
	return is_idle ? &idle : &unknown;
}
