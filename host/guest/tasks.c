#include "host/guest/tasks.h"

#include "host/guest/budget.h"

/* Bounds the cost of a lookup. A deeper process loses only its inherited maps. */
#define MAX_ANCESTORS 256

struct history_entry {
	uint64_t from;
	struct vp_task *task;
};

struct vp_tasks {
	GPtrArray *processes;
	GHashTable *running;   /* pid to its latest process */
	GHashTable *histories; /* tid to a GArray of history_entry */
	GStringChunk *names;
	uint64_t now;
};

static void free_process(void *pointer)
{
	vp_buffer_clear(&((struct vp_process *)pointer)->maps);
	g_free(pointer);
}

static void free_history(void *pointer)
{
	GArray *history = pointer;
	for (guint i = 0; i < history->len; i++)
		g_free(g_array_index(history, struct history_entry, i).task);
	g_array_unref(history);
}

struct vp_tasks *vp_tasks_new(void)
{
	struct vp_tasks *tasks = g_new0(struct vp_tasks, 1);
	tasks->processes = g_ptr_array_new_with_free_func(free_process);
	tasks->running = g_hash_table_new(NULL, NULL);
	tasks->histories = g_hash_table_new_full(NULL, NULL, NULL, free_history);
	tasks->names = g_string_chunk_new(1024);
	return tasks;
}

void vp_tasks_free(struct vp_tasks *tasks)
{
	g_ptr_array_unref(tasks->processes);
	g_hash_table_unref(tasks->running);
	g_hash_table_unref(tasks->histories);
	g_string_chunk_free(tasks->names);
	g_free(tasks);
}

static struct vp_process *start_process(struct vp_tasks *tasks, uint32_t pid, bool by_exec)
{
	struct vp_process *old = g_hash_table_lookup(tasks->running, GUINT_TO_POINTER(pid));
	if (old) {
		old->life.until = tasks->now;
		old->ended_by_exec = by_exec;
	}
	struct vp_process *process = g_new(struct vp_process, 1);
	*process = (struct vp_process){ .life = { tasks->now, VP_FOREVER }, .pid = pid };
	g_ptr_array_add(tasks->processes, process);
	g_hash_table_insert(tasks->running, GUINT_TO_POINTER(pid), process);
	return process;
}

static struct vp_process *running_process(struct vp_tasks *tasks, uint32_t pid)
{
	struct vp_process *process = g_hash_table_lookup(tasks->running, GUINT_TO_POINTER(pid));
	return process ? process : start_process(tasks, pid, false);
}

static void start_task(struct vp_tasks *tasks, uint32_t tid, const char *name,
		       const struct vp_process *process)
{
	GArray *history = g_hash_table_lookup(tasks->histories, GUINT_TO_POINTER(tid));
	if (!history) {
		history = g_array_new(FALSE, FALSE, sizeof(struct history_entry));
		g_hash_table_insert(tasks->histories, GUINT_TO_POINTER(tid), history);
	}
	if (history->len)
		g_array_index(history, struct history_entry, history->len - 1).task->life.until =
			tasks->now;
	struct history_entry entry = { tasks->now, g_new(struct vp_task, 1) };
	*entry.task = (struct vp_task){ { tasks->now, VP_FOREVER }, tid, name, process };
	g_array_append_val(history, entry);
}

static const char *keep_name(struct vp_tasks *tasks, const char *name)
{
	g_autofree char *printable = vp_printable(name, VP_MAX_COMM);
	return g_string_chunk_insert_const(tasks->names, printable);
}

static size_t map_count(const struct vp_process *process)
{
	return process->maps.len / sizeof(struct vp_map);
}

static void inherit(struct vp_process *child, struct vp_process *parent)
{
	size_t maps = parent->inherited_maps + map_count(parent);
	if (parent->ancestors >= MAX_ANCESTORS || maps > VP_MAX_MAPS_OF_PROCESS)
		return;
	child->parent = parent;
	child->ancestors = parent->ancestors + 1;
	child->inherited_maps = (uint32_t)maps;
}

static void apply_fork(struct vp_tasks *tasks, const struct vp_task_event *event)
{
	struct vp_span ignored = VP_ALWAYS;
	const struct vp_task *parent =
		vp_tasks_find(tasks, event->parent_tid, tasks->now, &ignored);
	struct vp_process *process;
	if (event->pid == event->tid) {
		process = start_process(tasks, event->pid, false);
		if (parent)
			inherit(process, (struct vp_process *)parent->process);
	} else {
		process = running_process(tasks, event->pid);
	}
	start_task(tasks, event->tid, parent ? parent->name : NULL, process);
}

static const struct vp_map *map_at(const struct vp_process *process, size_t index)
{
	return (const struct vp_map *)(void *)process->maps.data + index;
}

static void apply_map(struct vp_tasks *tasks, const struct vp_task_event *event,
		      struct vp_file *file)
{
	struct vp_process *process = running_process(tasks, event->pid);
	struct vp_map map = { tasks->now, event->start, vp_add_sat(event->start, event->len),
			      event->offset, file };
	if (file && file->kind == VP_FILE_JIT)
		map.offset = map.start; /* a perf map gives addresses */
	/* A JIT announces the same range at every change of protection. */
	const struct vp_map *last =
		map_count(process) ? map_at(process, map_count(process) - 1) : NULL;
	if (last && last->start == map.start && last->end == map.end &&
	    last->offset == map.offset && last->file == file)
		return;
	if (map_count(process) < VP_MAX_MAPS_OF_PROCESS) {
		vp_buffer_put(&process->maps, &map, sizeof(map));
	} else { /* its older maps may no longer hold */
		process->life.until = tasks->now;
		g_hash_table_remove(tasks->running, GUINT_TO_POINTER(event->pid));
	}
}

static gboolean end_process(void *pid, void *process, void *tasks)
{
	(void)pid;
	((struct vp_process *)process)->life.until = ((struct vp_tasks *)tasks)->now;
	return TRUE;
}

void vp_tasks_apply(struct vp_tasks *tasks, const struct vp_task_event *event, struct vp_file *file)
{
	tasks->now = MAX(tasks->now, event->time);
	if (event->kind == VP_TASK_RESET)
		g_hash_table_foreach_remove(tasks->running, end_process, tasks);
	if (!event->pid || event->pid >= VP_PID_LIMIT || event->tid >= VP_PID_LIMIT)
		return;
	if (event->kind == VP_TASK_EXEC)
		start_task(tasks, event->pid, keep_name(tasks, event->name),
			   start_process(tasks, event->pid, true));
	else if (event->kind == VP_TASK_COMM)
		start_task(tasks, event->tid, keep_name(tasks, event->name),
			   running_process(tasks, event->pid));
	else if (event->kind == VP_TASK_FORK)
		apply_fork(tasks, event);
	else if (event->kind == VP_TASK_MAP)
		apply_map(tasks, event, file);
}

static const struct vp_task *task_at(const struct vp_tasks *tasks, uint32_t tid, uint64_t time,
				     struct vp_span *same)
{
	const GArray *history = g_hash_table_lookup(tasks->histories, GUINT_TO_POINTER(tid));
	if (!history)
		return NULL;
	const struct history_entry *entries = &g_array_index(history, struct history_entry, 0);
	size_t earlier = vp_upper_bound(entries, history->len, sizeof(*entries), time);
	if (!earlier) {
		same->until = MIN(same->until, entries->from);
		return NULL;
	}
	const struct vp_task *task = entries[earlier - 1].task;
	struct vp_span life = task->process->life;
	vp_span_narrow(same, task->life);
	vp_span_narrow(same, time < life.until ? life : (struct vp_span){ life.until, VP_FOREVER });
	return task;
}

const struct vp_task *vp_tasks_find(const struct vp_tasks *tasks, uint32_t tid, uint64_t time,
				    struct vp_span *same)
{
	const struct vp_task *task = task_at(tasks, tid, time, same);
	/* A thread that calls exec becomes the leader, without a context switch. */
	if (task && time >= task->process->life.until && task->process->ended_by_exec)
		task = task_at(tasks, task->process->pid, time, same);
	return task && time < task->process->life.until ? task : NULL;
}

/* Walks the maps that a process had at some time, newest first, on into its ancestors'. */
struct map_walk {
	const struct vp_process *process;
	size_t left;
};

static struct map_walk walk_from(const struct vp_process *process, uint64_t time)
{
	return (struct map_walk){ process, vp_upper_bound(process->maps.data, map_count(process),
							  sizeof(struct vp_map), time) };
}

static const struct vp_map *walk_next(struct map_walk *walk)
{
	while (!walk->left && walk->process->parent)
		*walk = walk_from(walk->process->parent, walk->process->life.from);
	return walk->left ? map_at(walk->process, --walk->left) : NULL;
}

struct vp_mapping vp_process_find(const struct vp_process *process, uint64_t address, uint64_t time)
{
	const struct map_walk start = walk_from(process, time);
	struct vp_mapping found = { NULL, address, vp_add_sat(address, 1), process->life };
	struct map_walk walk = start;
	while ((found.map = walk_next(&walk)) &&
	       (address < found.map->start || address >= found.map->end))
		continue;
	if (found.map) {
		found.start = found.map->start;
		found.end = found.map->end;
		found.life.from = MAX(found.life.from, found.map->from);
		walk = start;
		for (const struct vp_map *newer;
		     (newer = walk_next(&walk)) && newer != found.map;) {
			if (newer->end <= found.start || newer->start >= found.end)
				continue;
			if (newer->end <= address)
				found.start = newer->end;
			else
				found.end = newer->start;
			found.life.from = MAX(found.life.from, newer->from);
		}
	}
	for (size_t i = start.left; i < map_count(process); i++) {
		const struct vp_map *later = map_at(process, i);
		if (later->end > found.start && later->start < found.end) {
			found.life.until = MIN(found.life.until, later->from);
			break;
		}
	}
	return found;
}

static void want_files(struct vp_process *process)
{
	for (uint64_t time = VP_FOREVER; process;
	     time = process->life.from, process = process->parent)
		for (size_t count = walk_from(process, time).left; process->wanted_maps < count;
		     process->wanted_maps++)
			if (map_at(process, process->wanted_maps)->file)
				vp_file_want(map_at(process, process->wanted_maps)->file);
}

void vp_tasks_want_files(struct vp_tasks *tasks, uint32_t tid)
{
	const GArray *history = g_hash_table_lookup(tasks->histories, GUINT_TO_POINTER(tid));
	for (guint i = 0; history && i < history->len; i++)
		want_files((struct vp_process *)g_array_index(history, struct history_entry, i)
				   .task->process);
}
