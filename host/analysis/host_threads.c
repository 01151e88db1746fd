#include "host/analysis/host_threads.h"

#include "host/base/vcpu_name.h"

#define KTHREADD 2

static void free_thread(void *pointer)
{
	struct vp_thread_account *thread = pointer;
	g_clear_pointer(&thread->cpus, g_array_unref);
	g_free(thread);
}

void vp_host_threads_init(struct vp_host_threads *threads)
{
	*threads = (struct vp_host_threads){ g_ptr_array_new_with_free_func(free_thread),
					     g_hash_table_new(NULL, NULL) };
}

void vp_host_threads_clear(struct vp_host_threads *threads)
{
	g_hash_table_unref(threads->latest);
	g_ptr_array_unref(threads->all);
}

static struct vp_thread_account *latest(const struct vp_host_threads *threads, uint32_t tid)
{
	return g_hash_table_lookup(threads->latest, GUINT_TO_POINTER(tid));
}

static struct vp_thread_account *add(struct vp_host_threads *threads, uint32_t pid, uint32_t tid)
{
	struct vp_thread_account *thread = g_new(struct vp_thread_account, 1);
	*thread = (struct vp_thread_account){
		.pid = pid, .tid = tid, .life = VP_ALWAYS, .earlier = latest(threads, tid)
	};
	g_ptr_array_add(threads->all, thread);
	g_hash_table_insert(threads->latest, GUINT_TO_POINTER(tid), thread);
	return thread;
}

struct vp_thread_account *vp_host_threads_get(struct vp_host_threads *threads, uint32_t pid,
					      uint32_t tid, uint64_t time)
{
	struct vp_thread_account *found = NULL;
	for (struct vp_thread_account *thread = latest(threads, tid); thread;
	     thread = thread->earlier) {
		/* Every thread that has ended is sampled as tid -1. */
		if (thread->pid != pid && tid != UINT32_MAX)
			continue;
		found = thread;
		if (thread->life.from <= time)
			break;
	}
	return found ? found : add(threads, tid == UINT32_MAX ? tid : pid, tid);
}

struct vp_thread_account *vp_host_threads_find(const struct vp_host_threads *threads, uint32_t tid,
					       uint64_t time)
{
	struct vp_thread_account *thread = latest(threads, tid);
	while (thread && thread->earlier && thread->life.from > time)
		thread = thread->earlier;
	return thread;
}

static void on_fork(struct vp_host_threads *threads, struct vp_thread_account *thread,
		    const struct vp_task_event *event, uint64_t time)
{
	if (time && thread->life.until < time)
		thread = add(threads, event->pid, event->tid);
	thread->has_record = true;
	thread->is_kernels = event->parent_pid == KTHREADD;
	thread->life.from = MAX(thread->life.from, time);
	const struct vp_thread_account *parent =
		vp_host_threads_find(threads, event->parent_tid, time);
	if (time && parent && parent != thread && !thread->name[0]) {
		memcpy(thread->name, parent->name, sizeof(thread->name));
		thread->has_inherited_name = true;
	}
}

void vp_host_threads_feed(struct vp_host_threads *threads, const struct vp_task_event *event,
			  uint64_t time)
{
	time = time == VP_FOREVER ? 0 : time;
	struct vp_thread_account *thread =
		vp_host_threads_get(threads, event->pid, event->tid, time);
	thread->has_record = true;
	if (event->kind == VP_TASK_FORK) {
		on_fork(threads, thread, event, time);
	} else if (event->kind == VP_TASK_EXIT && time) {
		thread->life.until =
			thread->life.until == VP_FOREVER ? time : MAX(thread->life.until, time);
	} else if (event->kind != VP_TASK_EXIT) {
		g_strlcpy(thread->name, event->name, sizeof(thread->name));
		thread->has_inherited_name = false;
	}
}

/* A vCPU is never the first thread of its process. */
static bool has_vcpu_name(const struct vp_thread_account *thread, uint32_t *index)
{
	return thread->tid != thread->pid && !thread->has_inherited_name &&
	       vp_vcpu_name_parse(thread->name, index);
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
static bool has_lost_tid(const struct vp_host_threads *threads,
			 const struct vp_thread_account *thread, GHashTable *naming_vmms)
{
	uint32_t index;
	if (!thread->has_record)
		return latest(threads, thread->tid) != thread;
	return thread->name[0] && !vp_vcpu_name_parse(thread->name, &index) &&
	       g_hash_table_contains(naming_vmms, GUINT_TO_POINTER(thread->pid));
}

void vp_host_threads_find_vcpus(struct vp_host_threads *threads)
{
	g_autoptr(GPtrArray) named = g_ptr_array_new();
	g_autoptr(GHashTable) naming_vmms = g_hash_table_new(NULL, NULL);
	uint32_t index;
	VP_EACH(struct vp_thread_account, thread, threads->all) {
		/* That exit was of an earlier thread with this tid. */
		if (thread->life.until < thread->life.from)
			thread->life.until = VP_FOREVER;
		if (thread->earlier && thread->life.from > thread->earlier->life.from)
			thread->earlier->life.until =
				MIN(thread->earlier->life.until, thread->life.from);
		if (has_vcpu_name(thread, &index)) {
			g_ptr_array_add(named, thread);
			g_hash_table_add(naming_vmms, GUINT_TO_POINTER(thread->pid));
		}
	}
	VP_EACH(struct vp_thread_account, thread, threads->all)
		thread->is_vcpu = thread->evidence == VP_VCPU_SEEN_IN_GUEST ||
				  (thread->evidence == VP_VCPU_LISTED &&
				   !has_lost_tid(threads, thread, naming_vmms));
	g_ptr_array_sort(named, by_claim);
	const struct vp_thread_account *before = NULL;
	VP_EACH(struct vp_thread_account, thread, named) {
		thread->is_vcpu |= !before || before->pid != thread->pid ||
				   strcmp(before->name, thread->name) != 0;
		before = thread;
	}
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
