#include "host/model/threads.h"

#include "host/base/vcpu_name.h"

#define KTHREADD 2
#define RECENT_THREADS 8192

struct vp_thread_table {
	struct vp_thread *recent[RECENT_THREADS]; /* some of `latest` */
	GHashTable *latest;			  /* by tid */
	GPtrArray *all;
	uint64_t added;
};

struct vp_thread_table *vp_thread_table_new(void)
{
	struct vp_thread_table *table = g_new0(struct vp_thread_table, 1);
	table->latest = g_hash_table_new(NULL, NULL);
	table->all = g_ptr_array_new();
	return table;
}

void vp_thread_table_free(struct vp_thread_table *table)
{
	VP_EACH(struct vp_thread, thread, table->all)
		g_free(thread);
	g_ptr_array_unref(table->all);
	g_hash_table_unref(table->latest);
	g_free(table);
}

static struct vp_thread *latest(const struct vp_thread_table *table, uint32_t tid)
{
	struct vp_thread *recent = table->recent[tid % RECENT_THREADS];
	return recent && recent->tid == tid
		       ? recent
		       : g_hash_table_lookup(table->latest, GUINT_TO_POINTER(tid));
}

static struct vp_thread *create(struct vp_thread_table *table, uint32_t pid, uint32_t tid)
{
	struct vp_thread *thread = g_new(struct vp_thread, 1);
	*thread = (struct vp_thread){
		.pid = pid, .tid = tid, .number = table->added++, .life = VP_ALWAYS
	};
	g_ptr_array_add(table->all, thread);
	return thread;
}

/* The tid goes to a new thread at `time`, so the one that had it has ended by then. */
static struct vp_thread *add_latest(struct vp_thread_table *table, uint32_t pid, uint32_t tid,
				    uint64_t time)
{
	struct vp_thread *thread = create(table, pid, tid);
	thread->earlier = latest(table, tid);
	if (thread->earlier && time) {
		thread->earlier->life.until = MIN(thread->earlier->life.until, time);
		thread->life.from = thread->earlier->life.until;
	}
	g_hash_table_insert(table->latest, GUINT_TO_POINTER(tid), thread);
	return table->recent[tid % RECENT_THREADS] = thread;
}

static void on_fork(struct vp_thread_table *table, struct vp_thread *thread,
		    const struct vp_task_event *fork)
{
	thread->is_kernel_thread = fork->parent_pid == KTHREADD;
	thread->life.from = MAX(thread->life.from, fork->time);
	const struct vp_thread *parent = latest(table, fork->parent_tid);
	if (fork->time && parent && parent != thread && !thread->name[0]) {
		memcpy(thread->name, parent->name, sizeof(thread->name));
		thread->has_inherited_name = true;
	}
}

void vp_thread_table_apply(struct vp_thread_table *table, const struct vp_task_event *event)
{
	bool is_name = event->kind == VP_TASK_COMM || event->kind == VP_TASK_EXEC;
	if (!is_name && event->kind != VP_TASK_FORK && event->kind != VP_TASK_EXIT)
		return;
	struct vp_thread *thread = latest(table, event->tid);
	/* A thread that starts while perf reads /proc is reported twice, first without a time. */
	bool is_reused = thread && event->kind == VP_TASK_FORK && event->time &&
			 (thread->life.until <= event->time ||
			  (thread->life.from && thread->life.from < event->time));
	if (!thread || thread->pid != event->pid || is_reused)
		thread = add_latest(table, event->pid, event->tid, event->time);
	thread->has_record = true;
	if (event->kind == VP_TASK_FORK)
		on_fork(table, thread, event);
	if (event->kind == VP_TASK_EXIT && event->time)
		thread->life.until = event->time;
	/* Another thread that calls exec takes the place of the leader, whose exit was recorded. */
	if (event->kind == VP_TASK_EXEC)
		thread->life.until = VP_FOREVER;
	if (is_name) {
		g_strlcpy(thread->name, event->name, sizeof(thread->name));
		thread->has_inherited_name = false;
	}
}

static struct vp_thread *search_or_add(struct vp_thread_table *table, uint32_t pid, uint32_t tid,
				       uint64_t time)
{
	struct vp_thread *newest = latest(table, tid), *found = NULL, *oldest = NULL;
	if (newest)
		table->recent[tid % RECENT_THREADS] = newest;
	for (struct vp_thread *thread = newest; thread; thread = thread->earlier) {
		oldest = thread;
		found = thread->pid == pid ? thread : found;
		if (found == thread && thread->life.from <= time)
			break;
	}
	if (found)
		return found;
	/* Without records of its own, a thread does not displace one that has them. */
	if (newest && newest->has_record && newest->life.until > time)
		return oldest->earlier = create(table, pid, tid);
	return add_latest(table, pid, tid, time);
}

struct vp_thread *vp_thread_table_get(struct vp_thread_table *table, uint32_t pid, uint32_t tid,
				      uint64_t time)
{
	struct vp_thread *recent = table->recent[tid % RECENT_THREADS];
	if (recent && recent->tid == tid && recent->pid == pid && recent->life.from <= time)
		return recent;
	return search_or_add(table, tid == VP_NO_TID ? tid : pid, tid, time);
}

static bool is_gone(const struct vp_thread *thread, uint64_t before)
{
	return vp_add_sat(thread->life.until, VP_EXIT_GRACE) < before;
}

/* A thread goes together with all that had its tid before. Returns what is left of the chain. */
static struct vp_thread *cut_chain(struct vp_thread *newest, uint64_t before)
{
	struct vp_thread **link = &newest;
	while (*link && !is_gone(*link, before))
		link = &(*link)->earlier;
	for (struct vp_thread *gone = g_steal_pointer(link); gone; gone = gone->earlier)
		gone->life.until = 0;
	return newest;
}

void vp_thread_table_prune(struct vp_thread_table *table, uint64_t before)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, table->latest);
	for (void *newest; g_hash_table_iter_next(&each, NULL, &newest);)
		if (!cut_chain(newest, before))
			g_hash_table_iter_remove(&each);
	guint kept = 0;
	VP_EACH(struct vp_thread, thread, table->all) {
		if (is_gone(thread, before))
			g_free(thread);
		else
			table->all->pdata[kept++] = thread;
	}
	g_ptr_array_set_size(table->all, (gint)kept);
	memset(table->recent, 0, sizeof(table->recent));
}

const struct vp_thread *vp_thread_table_find(const struct vp_thread_table *table, uint32_t tid,
					     uint64_t time)
{
	const struct vp_thread *thread = latest(table, tid);
	while (thread && thread->earlier && thread->life.from > time)
		thread = thread->earlier;
	return thread;
}

const GPtrArray *vp_thread_table_all(const struct vp_thread_table *table)
{
	return table->all;
}

/* A vCPU is never the first thread of its process, and a thread that it starts bears its name. */
uint32_t vp_thread_vcpu_index(const struct vp_thread *thread)
{
	uint32_t index;
	return thread->tid != thread->pid && !thread->has_inherited_name &&
			       vp_vcpu_name_parse(thread->name, &index)
		       ? index
		       : VP_NO_CPU;
}
