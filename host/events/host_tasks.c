#include "host/events/host_tasks.h"

#include "common/sideband.h"
#include "host/perfdata/rounds.h"

#define KERNEL_PID UINT32_MAX
/* Past this, as with a JIT that never uses an address twice, a map goes that is neither among the
 * libraries nor among the newest. */
#define MAX_MAPS 4096
#define MAP_START_AT 16
#define MAP_LEN_AT 24

struct thread {
	uint32_t pid;
	char name[16];
	bool has_ended;
};

struct vp_host_tasks {
	struct vp_header *header;
	GHashTable *threads; /* by tid */
	/* The records are GBytes without their trailers, which a child shares with its parent. */
	GHashTable *maps;    /* a pid to an array of them, oldest first */
	GHashTable *symbols; /* of generated kernel code, by address */
};

struct timed_record {
	uint64_t time;
	struct vp_record record;
};

struct vp_host_tasks *vp_host_tasks_new(struct vp_header *header)
{
	struct vp_host_tasks *t = g_new(struct vp_host_tasks, 1);
	*t = (struct vp_host_tasks){
		header,
		g_hash_table_new_full(NULL, NULL, NULL, g_free),
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref),
		g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free,
				      (GDestroyNotify)g_bytes_unref),
	};
	return t;
}

void vp_host_tasks_free(struct vp_host_tasks *t)
{
	if (!t)
		return;
	g_hash_table_unref(t->threads);
	g_hash_table_unref(t->maps);
	g_hash_table_unref(t->symbols);
	g_free(t);
}

static struct thread *thread_of(const struct vp_host_tasks *t, uint32_t tid)
{
	return g_hash_table_lookup(t->threads, GUINT_TO_POINTER(tid));
}

static void set_thread(struct vp_host_tasks *t, const struct vp_task_event *event, const char *name)
{
	struct thread thread = { .pid = event->pid };
	g_strlcpy(thread.name, name, sizeof(thread.name));
	g_hash_table_insert(t->threads, GUINT_TO_POINTER(event->tid),
			    g_memdup2(&thread, sizeof(thread)));
}

static GPtrArray *start_maps(struct vp_host_tasks *t, uint32_t pid)
{
	GPtrArray *maps = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
	g_hash_table_insert(t->maps, GUINT_TO_POINTER(pid), maps);
	return maps;
}

static GBytes *without_trailer(const struct vp_host_tasks *t, const struct vp_record *record)
{
	size_t trailer = vp_header_owner(t->header, record)->event->trailer_size;
	return g_bytes_new(record->data, MAX(vp_sub_sat(record->size, trailer), MAP_LEN_AT));
}

static void add_map(struct vp_host_tasks *t, const struct vp_task_event *map,
		    const struct vp_record *record)
{
	uint32_t pid = vp_record_cpumode(record) == PERF_RECORD_MISC_KERNEL ? KERNEL_PID : map->pid;
	GPtrArray *maps = g_hash_table_lookup(t->maps, GUINT_TO_POINTER(pid));
	maps = maps ? maps : start_maps(t, pid);
	for (guint i = maps->len; pid != KERNEL_PID && i--;) {
		size_t size;
		const uint8_t *old = g_bytes_get_data(maps->pdata[i], &size);
		uint64_t start = vp_load64(old + MAP_START_AT);
		if (size >= MAP_LEN_AT + 8 && start >= map->start &&
		    start + vp_load64(old + MAP_LEN_AT) <= map->start + map->len)
			g_ptr_array_remove_index(maps, i);
	}
	if (maps->len == MAX_MAPS)
		g_ptr_array_remove_index(maps, MAX_MAPS / 2);
	g_ptr_array_add(maps, without_trailer(t, record));
}

/* A fork that perf has made up for a thread that it found hands nothing down. */
static void on_fork(struct vp_host_tasks *t, const struct vp_task_event *event, bool is_made_up)
{
	const struct thread *parent = is_made_up ? NULL : thread_of(t, event->parent_tid);
	set_thread(t, event, parent ? parent->name : "");
	if (is_made_up || event->pid != event->tid || event->pid == event->parent_pid)
		return;
	GPtrArray *maps = start_maps(t, event->pid);
	const GPtrArray *inherited =
		g_hash_table_lookup(t->maps, GUINT_TO_POINTER(event->parent_pid));
	for (guint i = 0; inherited && i < inherited->len; i++)
		g_ptr_array_add(maps, g_bytes_ref(inherited->pdata[i]));
}

static void apply(const void *item, void *context)
{
	struct vp_host_tasks *t = context;
	const struct timed_record *timed = item;
	const struct vp_record *record = &timed->record;
	struct vp_task_event event;
	struct vp_file_identity identity;
	if (vp_record_is_guest(record) ||
	    !vp_sideband_parse(record->type, record->misc, vp_record_body(record), &event,
			       &identity))
		return;
	if (event.kind == VP_TASK_EXEC)
		start_maps(t, event.pid);
	if (event.kind == VP_TASK_EXEC || event.kind == VP_TASK_COMM)
		set_thread(t, &event, event.name);
	else if (event.kind == VP_TASK_FORK)
		on_fork(t, &event, !timed->time);
	else if (event.kind == VP_TASK_EXIT && thread_of(t, event.tid))
		thread_of(t, event.tid)->has_ended = true;
	else if (event.kind == VP_TASK_MAP)
		add_map(t, &event, record);
	else if (event.kind == VP_TASK_KSYMBOL_ADD)
		g_hash_table_insert(t->symbols, g_memdup2(&event.start, sizeof(event.start)),
				    without_trailer(t, record));
	else if (event.kind == VP_TASK_KSYMBOL_REMOVE)
		g_hash_table_remove(t->symbols, &event.start);
}

static gboolean has_ended(void *tid, void *thread, void *living_pids)
{
	(void)tid;
	if (!((struct thread *)thread)->has_ended)
		g_hash_table_add(living_pids, GUINT_TO_POINTER(((struct thread *)thread)->pid));
	return ((struct thread *)thread)->has_ended;
}

static gboolean has_no_thread(void *pid, void *maps, void *living_pids)
{
	(void)maps;
	return GPOINTER_TO_UINT(pid) != KERNEL_PID && !g_hash_table_contains(living_pids, pid);
}

void vp_host_tasks_feed(struct vp_host_tasks *t, struct vp_cursor records)
{
	g_autoptr(GHashTable) living_pids = g_hash_table_new(NULL, NULL);
	g_hash_table_foreach_remove(t->threads, has_ended, living_pids);
	g_hash_table_foreach_remove(t->maps, has_no_thread, living_pids);

	g_autoptr(GArray) queue = g_array_new(FALSE, FALSE, sizeof(struct timed_record));
	for (struct timed_record timed; vp_batch_next(&records, &timed.record);) {
		if (timed.record.type == PERF_RECORD_SAMPLE)
			continue;
		timed.time = vp_trailer_origin(vp_header_owner(t->header, &timed.record)->event,
					       &timed.record)
				     .time;
		g_array_append_val(queue, timed);
	}
	vp_rounds_deliver(queue, VP_FOREVER, apply, t);
}

static void end_record(const struct vp_host_tasks *t, size_t start, struct vp_buffer *out)
{
	vp_buffer_zeros(out, ((const struct vp_evsel *)t->header->events->pdata[0])->trailer_size);
	vp_store(out->data + start + offsetof(struct perf_event_header, size), out->len - start, 2);
}

void vp_host_tasks_put_name(const struct vp_host_tasks *t, uint32_t tid, struct vp_buffer *out)
{
	const struct thread *thread = thread_of(t, tid);
	if (!thread || !thread->name[0])
		return;
	size_t start = out->len;
	vp_buffer_le64(out, vp_record_header(PERF_RECORD_COMM, 0, 0));
	vp_buffer_le32(out, thread->pid);
	vp_buffer_le32(out, tid);
	vp_buffer_put(out, thread->name, sizeof(thread->name));
	end_record(t, start, out);
}

/* With a pid, the record becomes that process's. */
static void put_kept(const struct vp_host_tasks *t, GBytes *record, uint32_t pid,
		     struct vp_buffer *out)
{
	size_t start = out->len;
	vp_buffer_put(out, g_bytes_get_data(record, NULL), g_bytes_get_size(record));
	if (pid != KERNEL_PID)
		vp_store(out->data + start + VP_RECORD_HEADER_SIZE, pid | (uint64_t)pid << 32, 8);
	end_record(t, start, out);
}

static void put_maps(const struct vp_host_tasks *t, uint32_t pid, struct vp_buffer *out)
{
	const GPtrArray *maps = g_hash_table_lookup(t->maps, GUINT_TO_POINTER(pid));
	for (guint i = 0; maps && i < maps->len; i++)
		put_kept(t, maps->pdata[i], pid, out);
}

static void put_names(const struct vp_host_tasks *t, bool of_leaders, struct vp_buffer *out)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, t->threads);
	for (void *tid, *thread; g_hash_table_iter_next(&each, &tid, &thread);)
		if ((((struct thread *)thread)->pid == GPOINTER_TO_UINT(tid)) == of_leaders)
			vp_host_tasks_put_name(t, GPOINTER_TO_UINT(tid), out);
}

void vp_host_tasks_put_all(const struct vp_host_tasks *t, struct vp_buffer *out)
{
	put_maps(t, KERNEL_PID, out);
	GHashTableIter each;
	g_hash_table_iter_init(&each, t->symbols);
	for (void *record; g_hash_table_iter_next(&each, NULL, &record);)
		put_kept(t, record, KERNEL_PID, out);
	put_names(t, true, out);
	put_names(t, false, out);
	g_hash_table_iter_init(&each, t->maps);
	for (void *pid; g_hash_table_iter_next(&each, &pid, NULL);)
		if (GPOINTER_TO_UINT(pid) != KERNEL_PID)
			put_maps(t, GPOINTER_TO_UINT(pid), out);
}
