/* Reads the scheduler's counts of threads other than vCPUs: those that do a VM's I/O, and the
 * host's programs that compete with VMs for the CPUs. */
#include "host/base/files.h"
#include "host/counters/cgroup.h"
#include "host/counters/reader.h"

/* Threads come and go seldom, and finding them takes a file of each. */
#define SEARCH_PAUSE (5 * VP_SECOND)
/* The host's processes are read only while the vCPUs of some VM wait for this part of the time. */
#define WAITING_PART 0.08
#define BUSY_PART 0.05
#define MAX_BUSY_PROCESSES 64
#define MAX_COMM 15
#define MAX_THREADS_CHECKED 256
#define KERNEL_THREAD_FLAG 0x200000

enum {
	STAT_STATE = 3,
	STAT_FLAGS = 9,
	STAT_USER_TIME = 14,

	STAT_POLICY = 41
};

struct polled_thread {
	uint32_t tid;
	const char *role;
	char *name, *directory;
	char *quota_cgroup; /* NULL if none above it has a quota */
};

struct threads {
	GPtrArray *list;
	uint64_t searched;
};

/* Before Linux 6.4 a vhost worker is a kernel thread called vhost-PID, outside the VMM. */
struct kernel_workers {
	GHashTable *by_owner; /* a GPtrArray of tids for each pid */
	uint64_t searched;
};

static void free_thread(void *pointer)
{
	struct polled_thread *thread = pointer;
	g_free(thread->name);
	g_free(thread->directory);
	g_free(thread->quota_cgroup);
	g_free(thread);
}

static void free_threads(void *threads)
{
	g_ptr_array_unref(((struct threads *)threads)->list);
	g_free(threads);
}

static void free_kernel_workers(void *workers)
{
	g_hash_table_unref(((struct kernel_workers *)workers)->by_owner);
	g_free(workers);
}

static bool is_due(uint64_t *searched, uint64_t now)
{
	if (*searched && now < *searched + SEARCH_PAUSE)
		return false;
	*searched = now;
	return true;
}

/* Returns the numbers among the names in a directory, as pointers, in the directory's order. */
static GPtrArray *ids_in(const char *directory)
{
	GPtrArray *ids = g_ptr_array_new();
	g_autoptr(GDir) dir = g_dir_open(directory, 0, NULL);
	for (const char *name; dir && (name = g_dir_read_name(dir));)
		if (vp_number_at(name, 0))
			g_ptr_array_add(ids, GUINT_TO_POINTER(vp_number_at(name, 0)));
	return ids;
}

static char *directory_of(const char *parent, const void *id)
{
	return g_strdup_printf("%s/%u", parent, GPOINTER_TO_UINT(id));
}

static void find_kernel_workers(struct vp_poll *poll)
{
	struct kernel_workers *workers = poll->state;
	if (!workers) {
		poll->state = workers = g_new0(struct kernel_workers, 1);
		workers->by_owner =
			g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	}
	if (!is_due(&workers->searched, poll->reading->time))
		return;
	g_hash_table_remove_all(workers->by_owner);
	/* A host without the module has none. */
	g_autofree char *module = g_strconcat(poll->root, "/sys/module/vhost", NULL);
	g_autofree char *proc = g_strconcat(poll->root, "/proc", NULL);
	g_autoptr(GPtrArray) pids = access(module, F_OK) == 0 ? ids_in(proc) : g_ptr_array_new();
	VP_EACH(void, pid, pids) {
		g_autofree char *directory = directory_of(proc, pid);
		g_autofree char *comm = vp_read_text(directory, "comm");
		if (!comm || !g_str_has_prefix(comm, "vhost-"))
			continue;
		g_autofree char *stat = vp_read_text(directory, "stat");
		if (!(vp_number_at(vp_stat_field(stat, STAT_FLAGS), 0) & KERNEL_THREAD_FLAG))
			continue;
		void *owner = GUINT_TO_POINTER(vp_number_at(comm + strlen("vhost-"), 0));
		if (!g_hash_table_contains(workers->by_owner, owner))
			g_hash_table_insert(workers->by_owner, owner, g_ptr_array_new());
		g_ptr_array_add(g_hash_table_lookup(workers->by_owner, owner), pid);
	}
}

/* A thread that an iothread starts bears its name for a moment, so only the first one counts. */
static void add_thread(struct threads *threads, const char *parent, const void *id,
		       const char *role, const char *name)
{
	VP_EACH(const struct polled_thread, known, threads->list)
		if (!g_strcmp0(known->name, name))
			return;
	uint32_t tid = GPOINTER_TO_UINT(id);
	const struct polled_thread thread = { tid, role,
					      name ? g_strdup(name)
						   : g_strdup_printf("vhost:%u", tid),
					      directory_of(parent, id), NULL };
	g_ptr_array_add(threads->list, g_memdup2(&thread, sizeof(thread)));
}

/* The kernel cuts a thread's name, and those of several iothreads can then be the same. */
static void add_iothread(struct threads *threads, const char *tasks, const void *tid,
			 const char *comm)
{
	const char *id = comm + strlen("IO ");
	g_autofree char *name = strlen(comm) < MAX_COMM
					? g_strdup(id)
					: g_strdup_printf("%s:%u", id, GPOINTER_TO_UINT(tid));
	add_thread(threads, tasks, tid, "iothread", name);
}

static void find_threads(struct vp_poll *poll, const struct vp_polled_vm *vm,
			 struct threads *threads)
{
	g_ptr_array_set_size(threads->list, 0);
	g_autofree char *tasks = g_build_filename(vm->proc, "task", NULL);
	add_thread(threads, tasks, GUINT_TO_POINTER(vm->pid), "main", "main");
	g_autoptr(GPtrArray) tids = ids_in(tasks);
	VP_EACH(void, tid, tids) {
		g_autofree char *directory = directory_of(tasks, tid);
		g_autofree char *comm = vp_read_text(directory, "comm");
		/* QEMU's monitor has an iothread of its own, which does none of the guest's I/O. */
		if (comm && g_str_has_prefix(comm, "IO ") && comm[3] != '\n' &&
		    !g_str_has_prefix(comm, "IO mon_iothread"))
			add_iothread(threads, tasks, tid, g_strchomp(comm));
		else if (comm && g_str_has_prefix(comm, "vhost-"))
			add_thread(threads, tasks, tid, "vhost", NULL);
	}
	const GPtrArray *outside = g_hash_table_lookup(
		((struct kernel_workers *)poll->state)->by_owner, GUINT_TO_POINTER(vm->pid));
	g_autofree char *proc = g_strconcat(poll->root, "/proc", NULL);
	for (guint i = 0; outside && i < outside->len; i++)
		add_thread(threads, proc, outside->pdata[i], "vhost", NULL);
}

static void read_thread(struct vp_poll *poll, uint32_t pid, const struct polled_thread *thread)
{
	g_autofree char *schedstat = vp_read_text(thread->directory, "schedstat");
	/* A kernel that keeps no such statistics gives zeros. */
	if (!vp_number_at(schedstat, 0))
		return;
	const struct vp_owner owner = VP_OF_NAME(pid, thread->name);
	vp_reading_put_text(poll->reading, owner, VP_COUNTER_THREAD_ROLE, thread->role);
	vp_poll_put(poll, owner, VP_COUNTER_THREAD_TID, thread->tid);
	vp_poll_put(poll, owner, VP_COUNTER_THREAD_RUN, vp_number_at(schedstat, 0));
	vp_poll_put(poll, owner, VP_COUNTER_THREAD_WAIT, vp_number_at(schedstat, 1));
	g_autofree char *cpus = vp_thread_cpus(thread->directory);
	vp_reading_put_text(poll->reading, owner, VP_COUNTER_THREAD_CPUS, cpus);
	uint64_t throttled;
	if (!thread->quota_cgroup || !vp_cgroup_throttled(thread->quota_cgroup, &throttled))
		return;
	vp_reading_put_text(poll->reading, owner, VP_COUNTER_THREAD_QUOTA_CGROUP,
			    thread->quota_cgroup + strlen(poll->root));
	vp_poll_put(poll, owner, VP_COUNTER_THREAD_THROTTLED, throttled);
}

/* The cgroup tells a quota whoever has set it, unlike the domain's XML. */
static void find_quotas(const struct vp_poll *poll, uint32_t pid, const GPtrArray *threads)
{
	VP_EACH(struct polled_thread, thread, threads) {
		g_autoptr(GArray) tid = g_array_append_val(
			g_array_new(FALSE, FALSE, sizeof(uint32_t)), thread->tid);
		g_autoptr(GPtrArray) quotas = vp_cgroup_quotas(poll->root, pid, tid);
		thread->quota_cgroup = quotas && quotas->len ? g_strdup(quotas->pdata[0]) : NULL;
	}
}

static void read_threads(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	struct threads *threads = *state;
	if (!threads) {
		*state = threads = g_new0(struct threads, 1);
		threads->list = g_ptr_array_new_with_free_func(free_thread);
	}
	if (is_due(&threads->searched, poll->reading->time)) {
		find_threads(poll, vm, threads);
		find_quotas(poll, vm->pid, threads->list);
	}
	/* In some VMMs the first thread runs a vCPU. */
	bool main_is_vcpu = false;
	for (guint i = 0; i < vm->vcpu_tids->len; i++)
		main_is_vcpu |= g_array_index(vm->vcpu_tids, uint32_t, i) == vm->pid;
	for (guint i = main_is_vcpu; i < threads->list->len; i++)
		read_thread(poll, vm->pid, threads->list->pdata[i]);
}

const struct vp_counter_reader vp_threads_reader = {
	.name = "threads",
	.begin = find_kernel_workers,
	.read_vm = read_threads,
	.free_state = free_kernel_workers,
	.free_vm_state = free_threads,
};

struct competitors {
	uint64_t polled, elapsed; /* the time of this reading, and since the one before */
	bool vcpus_wait;
	GHashTable *ticks; /* of each process, if the reading before has read them */
};

static void free_competitors(void *competitors)
{
	g_clear_pointer(&((struct competitors *)competitors)->ticks, g_hash_table_unref);
	g_free(competitors);
}

static void read_idle_cpus(struct vp_poll *poll)
{
	enum {
		IDLE = 4,
		IOWAIT
	};
	struct competitors *c = poll->state =
		poll->state ? poll->state : g_new0(struct competitors, 1);
	*c = (struct competitors){ poll->reading->time, poll->reading->time - c->polled, false,
				   c->ticks };
	g_autofree char *stat = vp_read_text(poll->root, "/proc/stat");
	for (const char *line = stat; line && *line && (line = strstr(line + 1, "\ncpu"));)
		vp_poll_put(poll, VP_OF_HOST_CPU(vp_number_at(line + strlen("\ncpu"), 0)),
			    VP_COUNTER_CPU_IDLE,
			    vp_ns_of_ticks(vp_number_at(line, IDLE) + vp_number_at(line, IOWAIT)));
}

/* Its state is how long its vCPUs had waited at the reading before. */
static void check_waiting(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	uint64_t waited = 0, *before = *state;
	for (guint i = 0; i < vm->vcpu_tids->len; i++) {
		g_autofree char *task = g_strdup_printf("%s/task/%u", vm->proc,
							g_array_index(vm->vcpu_tids, uint32_t, i));
		g_autofree char *schedstat = vp_read_text(task, "schedstat");
		waited += vp_number_at(schedstat, 1);
	}
	struct competitors *c = poll->state;
	c->vcpus_wait |=
		before && (double)vp_sub_sat(waited, *before) >= WAITING_PART * (double)c->elapsed;
	g_free(before);
	*state = g_memdup2(&waited, sizeof(waited));
}

/* A program may keep a thread of that kind that seldom runs, so only a runnable one counts. */
static const char *real_time_policy(const char *process)
{
	static const char *const policies[] = {
		[1] = "SCHED_FIFO", [2] = "SCHED_RR", [6] = "SCHED_DEADLINE"
	};
	g_autofree char *tasks = g_build_filename(process, "task", NULL);
	g_autoptr(GPtrArray) tids = ids_in(tasks);
	for (guint i = 0; i < MIN(tids->len, MAX_THREADS_CHECKED); i++) {
		g_autofree char *task = directory_of(tasks, tids->pdata[i]);
		g_autofree char *stat = vp_read_text(task, "stat");
		uint64_t policy = vp_number_at(vp_stat_field(stat, STAT_POLICY), 0);
		if (policy < VP_COUNT(policies) && policies[policy] &&
		    (tids->len == 1 || *vp_stat_field(stat, STAT_STATE) == 'R'))
			return policies[policy];
	}
	return "";
}

static void read_busy_processes(struct vp_poll *poll)
{
	struct competitors *c = poll->state;
	g_autoptr(GHashTable) before = g_steal_pointer(&c->ticks);
	if (!c->vcpus_wait)
		return;
	c->ticks = g_hash_table_new(NULL, NULL);
	g_autofree char *proc = g_strconcat(poll->root, "/proc", NULL);
	g_autoptr(GPtrArray) pids = ids_in(proc);
	unsigned listed = 0;
	VP_EACH(void, pid, pids) {
		g_autofree char *process = directory_of(proc, pid);
		g_autofree char *stat = vp_read_text(process, "stat");
		const char *times = vp_stat_field(stat, STAT_USER_TIME);
		gsize ticks = vp_number_at(times, 0) + vp_number_at(times, 1);
		g_hash_table_insert(c->ticks, pid, GSIZE_TO_POINTER(ticks));
		uint64_t ran = vp_ns_of_ticks(vp_sub_sat(
			ticks, before ? GPOINTER_TO_SIZE(g_hash_table_lookup(before, pid)) : 0));
		bool is_busy = before ? (double)ran >= BUSY_PART * (double)c->elapsed
				      : *vp_stat_field(stat, STAT_STATE) == 'R';
		if (!is_busy ||
		    vp_number_at(vp_stat_field(stat, STAT_FLAGS), 0) & KERNEL_THREAD_FLAG ||
		    listed++ >= MAX_BUSY_PROCESSES)
			continue;
		const struct vp_owner owner = VP_OF_TID(0, GPOINTER_TO_UINT(pid));
		g_autofree char *unit = vp_cgroup_unit(process);
		vp_reading_put_text(poll->reading, owner, VP_COUNTER_PROCESS_UNIT, unit);
		vp_reading_put_text(poll->reading, owner, VP_COUNTER_PROCESS_POLICY,
				    real_time_policy(process));
	}
}

const struct vp_counter_reader vp_competitors_reader = {
	.name = "competitors",
	.begin = read_idle_cpus,
	.read_vm = check_waiting,
	.end = read_busy_processes,
	.free_state = free_competitors,
	.free_vm_state = g_free,
};
