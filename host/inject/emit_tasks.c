/* Gives perf a guest's threads and their maps. */
#include "host/inject/machine.h"

#define UNKNOWN_TASK "[guest]"
#define CUT_FUNCTION "[cut]"
#define CUT_FILE "[guest.cut]"
#define MAX_DSO_NAMES 4096

/* This key stands for something that perf knows. A process or a task has only `owner`, a piece of a
 * map has all fields, and an unknown task has only its tid in `start`. */
struct emitted {
	uint64_t owner, start, end, from, symbols;
};

static guint hash_emitted(const void *pointer)
{
	const struct emitted *e = pointer;
	return (guint)(((e->owner + e->start + e->from) * 0x9e3779b97f4a7c15) >> 32);
}

static gboolean same_emitted(const void *a, const void *b)
{
	return !memcmp(a, b, sizeof(struct emitted));
}

GHashTable *vp_emitted_tasks_new(void)
{
	return g_hash_table_new_full(hash_emitted, same_emitted, g_free, NULL);
}

/* Adds a key, and returns whether perf lacks it. A process is checked whenever its tasks or maps
 * are, so it is never forgotten before them. */
static bool is_new(const struct vp_machine *machine, struct emitted key)
{
	if (g_hash_table_contains(machine->emitted, &key))
		return false;
	g_hash_table_add(machine->emitted, g_memdup2(&key, sizeof(key)));
	return !g_hash_table_remove(machine->emitted_before, &key);
}

/* perf drops what it knew of the thread, and with this flag copies no maps from the parent. */
static void put_fork(const struct vp_emit_context *c, uint32_t pid, uint32_t tid, uint64_t from)
{
	uint32_t parent = pid == tid ? 0 : pid;
	struct vp_buffer *record = vp_synthesize_begin(c->emitter);
	vp_buffer_le32(record, pid);
	vp_buffer_le32(record, parent);
	vp_buffer_le32(record, tid);
	vp_buffer_le32(record, parent);
	vp_buffer_le64(record, vp_synthesize_time(c, from));
	vp_synthesize_end(c, PERF_RECORD_FORK,
			  PERF_RECORD_MISC_GUEST_USER | PERF_RECORD_MISC_FORK_EXEC, from);
}

/* `perf report` cannot sort by machine, so the comm holds the VM's name. */
static void put_comm(const struct vp_emit_context *c, uint32_t pid, uint32_t tid, const char *name,
		     uint64_t from)
{
	g_autofree char *comm = g_strdup_printf("%s/%s", vp_guest_info(c->machine->guest)->name,
						name[0] ? name : UNKNOWN_TASK);
	struct vp_buffer *record = vp_synthesize_begin(c->emitter);
	vp_buffer_le32(record, pid);
	vp_buffer_le32(record, tid);
	vp_synthesize_name(record, comm);
	vp_synthesize_end(c, PERF_RECORD_COMM, PERF_RECORD_MISC_GUEST_USER, from);
}

void vp_emit_thread(const struct vp_emit_context *c, const struct vp_task *task)
{
	if (!task) {
		if (is_new(c->machine, (struct emitted){ .start = c->origin.tid }))
			put_comm(c, c->origin.pid, c->origin.tid, "", 0);
		return;
	}
	const struct vp_process *process = task->process;
	if (process->pid && is_new(c->machine, (struct emitted){ .owner = process->id }))
		put_fork(c, process->pid, process->pid, process->life.from);
	if (!is_new(c->machine, (struct emitted){ .owner = task->id }))
		return;
	if (task->tid != process->pid)
		put_fork(c, process->pid, task->tid, task->life.from);
	put_comm(c, process->pid, task->tid, task->name, task->life.from);
	c->machine->has_idle_task |= !task->tid;
}

void vp_emit_idle_again(const struct vp_emit_context *c)
{
	if (!c->machine->has_idle_task)
		return;
	struct vp_emit_context of_idle = *c;
	of_idle.origin.pid = of_idle.origin.tid = 0;
	put_comm(&of_idle, 0, 0,
		 vp_tasks_find(vp_boot_tasks(c->machine->boot), 0, 0, &VP_ALWAYS)->name, 0);
}

/* perf has rules for these paths that would lead it to the host's files. */
static bool is_special_to_perf(const char *path)
{
	static const char *const prefixes[] = { "//",	       "/tmp/perf-",
						"/dev/zero",   "/anon_hugepage",
						"/SYSV",       "/data/app-lib/",
						"/system/lib/" };
	for (size_t i = 0; i < VP_COUNT(prefixes); i++)
		if (g_str_has_prefix(path, prefixes[i]))
			return true;
	return path[0] != '/';
}

static char *harmless_name(const struct vp_dso *dso)
{
	if (!dso)
		return g_strdup("[guest.anon]");
	if (dso->path[0] == '[')
		return g_strconcat("[guest.", dso->path + 1, NULL);
	return is_special_to_perf(dso->path) ? g_build_filename("/[guest]", dso->path, NULL)
					     : g_strdup(dso->path);
}

/* perf keys a file by its name, so a second file at one path gets a directory in front. So does
 * any new path once too many are remembered. */
static char *name_in_machine(struct vp_machine *machine, const struct vp_dso *dso,
			     const struct vp_buildid *id)
{
	g_autofree char *plain = harmless_name(dso);
	const struct vp_buildid *holder = g_hash_table_lookup(machine->dso_names, plain);
	if (!holder && g_hash_table_size(machine->dso_names) < MAX_DSO_NAMES) {
		g_hash_table_insert(machine->dso_names, g_strdup(plain),
				    g_memdup2(id, sizeof(*id)));
		holder = id;
	}
	if (holder && vp_buildid_equal(holder, id))
		return g_steal_pointer(&plain);
	return g_strdup_printf("/[%.8s]%s%s", vp_buildid_hex(id).text, plain[0] == '/' ? "" : "/",
			       plain);
}

int vp_emit_map(const struct vp_emit_context *c, const struct vp_location *l, struct vp_error *err)
{
	const struct vp_map *map = &l->map;
	const struct vp_process *process = l->task->process;
	const struct vp_dso *provider = map->dso ? vp_dso_provider(map->dso) : NULL;
	uint64_t symbols = provider && provider->symbols ? provider->symbols->id : 0;
	if (!is_new(c->machine,
		    (struct emitted){ process->id, map->start, map->end, map->from, symbols }))
		return 0;
	/* Even a file without symbols needs an id, or perf would open its path on the host. */
	struct vp_buildid id;
	VP_TRY(vp_buildid_cache_add_dso(c->emitter->cache, provider, &id, err));
	g_autofree char *name = name_in_machine(c->machine, map->dso, &id);
	/* No later map has covered this piece, so it has been valid since the map was made. */
	vp_synthesize_mmap(c,
			   &(struct vp_mmap_record){ PERF_RECORD_MISC_GUEST_USER, process->pid,
						     map->start, map->end, map->offset, &id, name },
			   MAX(map->from, process->life.from));
	return 0;
}

static int add_cut_file(struct vp_emitter *e, struct vp_error *err)
{
	struct vp_symtab *table = vp_symtab_new();
	vp_symtab_add(table, 0, 1, CUT_FUNCTION, strlen(CUT_FUNCTION));
	table->segments[table->segment_count++] = (struct vp_segment){ .size = 1 };
	vp_symtab_finish(table);
	const struct vp_dso file = { .symbols = vp_symbols_new(table) };
	int r = vp_buildid_cache_add_dso(e->cache, &file, &e->cut_id, err);
	vp_symbols_unref(file.symbols);
	return r;
}

int vp_emit_cut_map(const struct vp_emit_context *c, const struct vp_task *task,
		    struct vp_error *err)
{
	if (!is_new(c->machine, (struct emitted){ .owner = task ? task->process->id : 0,
						  .start = VP_CUT_ADDRESS,
						  .end = c->origin.pid }))
		return 0;
	if (!c->emitter->cut_id.len)
		VP_TRY(add_cut_file(c->emitter, err));
	vp_synthesize_mmap(c,
			   &(struct vp_mmap_record){ PERF_RECORD_MISC_GUEST_USER, c->origin.pid,
						     VP_CUT_ADDRESS, VP_CUT_ADDRESS + 1, 0,
						     &c->emitter->cut_id, CUT_FILE },
			   task ? task->process->life.from : 0);
	return 0;
}
