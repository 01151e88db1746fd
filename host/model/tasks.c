#include "host/model/tasks.h"

#include "host/model/dso.h"
#include "host/model/id.h"

#define KTHREADD 2

struct history_entry {
	uint64_t from;
	struct vp_task *task;
};

struct vp_tasks {
	GPtrArray *processes;
	GHashTable *running;   /* a pid to its process, unless that has ended */
	GHashTable *histories; /* a tid to a GArray of history_entry */
	uint64_t now;
	size_t held;

	struct vp_process idle_process;
	struct vp_task idle;
};

struct vp_tasks *vp_tasks_new(void)
{
	struct vp_tasks *tasks = g_new0(struct vp_tasks, 1);
	tasks->processes = g_ptr_array_new();
	tasks->running = g_hash_table_new(NULL, NULL);
	tasks->histories = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	tasks->idle_process = (struct vp_process){ .id = vp_new_id(),
						   .life = VP_ALWAYS,
						   .seen_from_start = true,
						   .is_kernel_thread = true };
	tasks->idle = (struct vp_task){ .id = vp_new_id(),
					.life = VP_ALWAYS,
					.name = "swapper",
					.process = &tasks->idle_process };
	return tasks;
}

static struct vp_task *task_in(const GArray *history, size_t index)
{
	return g_array_index(history, struct history_entry, index).task;
}

static void free_process(struct vp_tasks *tasks, struct vp_process *process)
{
	vp_maps_free(process->maps);
	g_free(process);
	tasks->held--;
}

void vp_tasks_free(struct vp_tasks *tasks)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, tasks->histories);
	for (void *history; g_hash_table_iter_next(&each, NULL, &history);)
		for (guint i = 0; i < ((GArray *)history)->len; i++)
			g_free(task_in(history, i));
	VP_EACH(struct vp_process, process, tasks->processes)
		free_process(tasks, process);
	g_ptr_array_unref(tasks->processes);
	g_hash_table_unref(tasks->running);
	g_hash_table_unref(tasks->histories);
	g_free(tasks);
}

/* Takes over `maps`. */
static struct vp_process *start_process(struct vp_tasks *tasks, uint32_t pid, bool by_exec,
					struct vp_maps *maps)
{
	struct vp_process *old = g_hash_table_lookup(tasks->running, GUINT_TO_POINTER(pid));
	if (old) {
		old->life.until = tasks->now;
		old->ended_by_exec = by_exec;
	}
	struct vp_process *process = g_new(struct vp_process, 1);
	*process = (struct vp_process){
		.id = vp_new_id(), .life = { tasks->now, VP_FOREVER }, .pid = pid, .maps = maps
	};
	g_ptr_array_add(tasks->processes, process);
	g_hash_table_insert(tasks->running, GUINT_TO_POINTER(pid), process);
	tasks->held++;
	return process;
}

static struct vp_process *running_process(struct vp_tasks *tasks, uint32_t pid)
{
	struct vp_process *process = g_hash_table_lookup(tasks->running, GUINT_TO_POINTER(pid));
	return process ? process : start_process(tasks, pid, false, vp_maps_new(&tasks->held));
}

static struct vp_task *latest_task(const struct vp_tasks *tasks, uint32_t tid)
{
	const GArray *history = g_hash_table_lookup(tasks->histories, GUINT_TO_POINTER(tid));
	return history ? task_in(history, history->len - 1) : NULL;
}

static void start_task(struct vp_tasks *tasks, uint32_t tid, const char *name,
		       struct vp_process *process)
{
	GArray *history = g_hash_table_lookup(tasks->histories, GUINT_TO_POINTER(tid));
	if (history) {
		task_in(history, history->len - 1)->life.until = tasks->now;
	} else {
		history = g_array_sized_new(FALSE, FALSE, sizeof(struct history_entry), 1);
		g_hash_table_insert(tasks->histories, GUINT_TO_POINTER(tid), history);
	}
	struct history_entry entry = { tasks->now, g_new(struct vp_task, 1) };
	*entry.task = (struct vp_task){ .id = vp_new_id(),
					.life = { tasks->now, VP_FOREVER },
					.exited_at = VP_FOREVER,
					.tid = tid,
					.process = process };
	g_autofree char *printable = vp_printable(name, VP_MAX_COMM);
	g_strlcpy(entry.task->name, printable, sizeof(entry.task->name));
	g_array_append_val(history, entry);
	process->tasks++;
	tasks->held++;
}

/* A capture of 0.1.0 does not say which threads are the kernel's. Those that run often have
 * names like kworker/0:1 and rcu_sched. */
static bool is_kernel_thread(const struct vp_task_event *exec)
{
	return exec->parent_tid == KTHREADD || strchr(exec->name, '/') ||
	       g_str_has_prefix(exec->name, "rcu_");
}

static void apply_exec(struct vp_tasks *tasks, const struct vp_task_event *event)
{
	struct vp_process *process =
		start_process(tasks, event->pid, true, vp_maps_new(&tasks->held));
	process->seen_from_start = true;
	process->is_kernel_thread = is_kernel_thread(event);
	start_task(tasks, event->pid, event->name, process);
}

/* A child writes its own code into the JIT's memory, and its own perf map. */
static bool is_jit(const struct vp_map *map)
{
	return map->dso && map->dso->kind == VP_FILE_JIT;
}

static void apply_fork(struct vp_tasks *tasks, const struct vp_task_event *event)
{
	const struct vp_task *parent =
		event->parent_tid ? vp_tasks_find(tasks, event->parent_tid, tasks->now, &VP_ALWAYS)
				  : NULL;
	struct vp_process *process;
	if (event->pid != event->tid) {
		process = running_process(tasks, event->pid);
	} else if (parent) {
		process = start_process(tasks, event->pid, false,
					vp_maps_fork(parent->process->maps, is_jit));
		process->seen_from_start = vp_process_has_all_maps(parent->process);
		process->is_kernel_thread = parent->process->is_kernel_thread;
	} else {
		process = start_process(tasks, event->pid, false, vp_maps_new(&tasks->held));
	}
	if (event->parent_tid == KTHREADD && vp_maps_is_empty(process->maps))
		process->seen_from_start = process->is_kernel_thread = true;
	start_task(tasks, event->tid, parent ? parent->name : "", process);
}

static void apply_map(struct vp_tasks *tasks, const struct vp_task_event *event, struct vp_dso *dso)
{
	struct vp_process *process = running_process(tasks, event->pid);
	struct vp_map map = { .from = tasks->now,
			      .start = event->start,
			      .end = vp_add_sat(event->start, event->len),
			      .offset = event->offset,
			      .dso = dso };
	if (is_jit(&map))
		map.offset = map.start; /* a perf map gives addresses */
	process->last_map = tasks->now;

	/* A JIT reports the same range at every change of protection. */
	struct vp_mapping old = vp_maps_find(process->maps, map.start, tasks->now);
	if (!old.is_mapped || old.map.dso != dso || old.map.end < map.end ||
	    old.map.start - old.map.offset != map.start - map.offset)
		vp_maps_add(process->maps, &map);
}

static void apply_exit(struct vp_tasks *tasks, const struct vp_task_event *event)
{
	struct vp_task *task = latest_task(tasks, event->tid);
	if (task)
		task->exited_at = tasks->now;
}

static gboolean end_process(void *pid, void *process, void *tasks)
{
	(void)pid;
	((struct vp_process *)process)->life.until = ((struct vp_tasks *)tasks)->now;
	return TRUE;
}

void vp_tasks_apply(struct vp_tasks *tasks, const struct vp_task_event *event, struct vp_dso *dso)
{
	tasks->now = MAX(tasks->now, event->time);
	if (event->kind == VP_TASK_RESET)
		g_hash_table_foreach_remove(tasks->running, end_process, tasks);
	if (!event->pid || event->pid >= VP_PID_LIMIT || event->tid >= VP_PID_LIMIT)
		return;
	if (event->kind == VP_TASK_EXEC)
		apply_exec(tasks, event);
	else if (event->kind == VP_TASK_COMM)
		start_task(tasks, event->tid, event->name, running_process(tasks, event->pid));
	else if (event->kind == VP_TASK_FORK)
		apply_fork(tasks, event);
	else if (event->kind == VP_TASK_MAP)
		apply_map(tasks, event, dso);
	else if (event->kind == VP_TASK_EXIT)
		apply_exit(tasks, event);
}

static bool is_gone(const struct vp_task *task, uint64_t before, bool is_running)
{
	return task->life.until <= before ||
	       (!is_running && (task->process->life.until <= before ||
				vp_add_sat(task->exited_at, VP_EXIT_GRACE) <= before));
}

static void prune_history(struct vp_tasks *tasks, GArray *history, uint64_t before, bool is_running)
{
	guint gone = 0;
	for (; gone < history->len && is_gone(task_in(history, gone), before, is_running); gone++) {
		task_in(history, gone)->process->tasks--;
		g_free(task_in(history, gone));
		tasks->held--;
	}
	g_array_remove_range(history, 0, gone);
}

static void keep_dso(const struct vp_map *map, void *context)
{
	(void)context;
	vp_dso_keep(map->dso);
}

void vp_tasks_prune(struct vp_tasks *tasks, uint64_t before, GHashTable *running)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, tasks->histories);
	for (void *tid, *history; g_hash_table_iter_next(&each, &tid, &history);) {
		prune_history(tasks, history, before, g_hash_table_contains(running, tid));
		if (!((GArray *)history)->len)
			g_hash_table_iter_remove(&each);
	}
	for (guint i = tasks->processes->len; i--;) {
		struct vp_process *process = tasks->processes->pdata[i];
		if (process->tasks || process->last_map >= before) {
			vp_maps_prune(process->maps, before);
			continue;
		}
		if (process->life.until == VP_FOREVER)
			g_hash_table_remove(tasks->running, GUINT_TO_POINTER(process->pid));
		free_process(tasks, g_ptr_array_remove_index_fast(tasks->processes, i));
	}
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	VP_EACH(const struct vp_process, process, tasks->processes)
		vp_maps_each(process->maps, seen, keep_dso, NULL);
}

size_t vp_tasks_held(const struct vp_tasks *tasks)
{
	return tasks->held;
}

static const struct vp_task *task_at(const struct vp_tasks *tasks, uint32_t tid, uint64_t time,
				     struct vp_span *same)
{
	const GArray *history = g_hash_table_lookup(tasks->histories, GUINT_TO_POINTER(tid));
	if (!history)
		return NULL;
	size_t earlier =
		vp_upper_bound(history->data, history->len, sizeof(struct history_entry), time);
	if (!earlier) {
		same->until = MIN(same->until, task_in(history, 0)->life.from);
		return NULL;
	}
	const struct vp_task *task = task_in(history, earlier - 1);
	struct vp_span life = task->process->life;
	vp_span_narrow(same, task->life);
	vp_span_narrow(same, time < life.until ? life : (struct vp_span){ life.until, VP_FOREVER });
	return task;
}

const struct vp_task *vp_tasks_find(const struct vp_tasks *tasks, uint32_t tid, uint64_t time,
				    struct vp_span *same)
{
	if (!tid)
		return &tasks->idle;
	const struct vp_task *task = task_at(tasks, tid, time, same);
	/* A thread that calls exec becomes the leader, without a context switch. */
	if (task && time >= task->process->life.until && task->process->ended_by_exec)
		task = task_at(tasks, task->process->pid, time, same);
	return task && time < task->process->life.until ? task : NULL;
}

bool vp_process_has_all_maps(const struct vp_process *process)
{
	/* Every program has a map, so one without any could not be read. */
	return process->seen_from_start &&
	       (process->is_kernel_thread || !vp_maps_is_empty(process->maps));
}
