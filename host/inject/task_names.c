#include "host/inject/task_names.h"

#define UNKNOWN_TASK "[guest]"

/* perf drops what it knew of the thread, and with this flag copies no maps from the parent. */
static void put_fork(const struct vp_occasion *o, uint32_t pid, uint32_t tid, uint64_t from)
{
	uint32_t parent = pid == tid ? 0 : pid;
	struct vp_buffer *record = vp_announcement_begin(o->inj);
	vp_buffer_le32(record, pid);
	vp_buffer_le32(record, parent);
	vp_buffer_le32(record, tid);
	vp_buffer_le32(record, parent);
	vp_buffer_le64(record, vp_announcement_time(o, from));
	vp_announcement_end(o, PERF_RECORD_FORK,
			    PERF_RECORD_MISC_GUEST_USER | PERF_RECORD_MISC_FORK_EXEC, from);
}

/* `perf report` cannot sort by machine, so the comm holds the VM's name. */
static void put_comm(const struct vp_occasion *o, uint32_t pid, uint32_t tid, const char *name,
		     uint64_t from)
{
	g_autofree char *comm =
		g_strdup_printf("%s/%s", o->machine->vm->guest->name, name ? name : UNKNOWN_TASK);
	struct vp_buffer *record = vp_announcement_begin(o->inj);
	vp_buffer_le32(record, pid);
	vp_buffer_le32(record, tid);
	vp_announcement_name(record, comm);
	vp_announcement_end(o, PERF_RECORD_COMM, PERF_RECORD_MISC_GUEST_USER, from);
}

void vp_task_announce(const struct vp_occasion *o, const struct vp_task *task)
{
	if (!g_hash_table_add(o->machine->told, (void *)task))
		return;
	const struct vp_process *process = task->process;
	if (process->pid && g_hash_table_add(o->machine->told, (void *)process))
		put_fork(o, process->pid, process->pid, process->life.from);
	if (task->tid != process->pid)
		put_fork(o, process->pid, task->tid, task->life.from);
	put_comm(o, process->pid, task->tid, task->name, task->life.from);
}

static bool is_news(const struct vp_machine *machine, struct vp_told_map map)
{
	return !g_hash_table_contains(machine->told_maps, &map) &&
	       g_hash_table_add(machine->told_maps, g_memdup2(&map, sizeof(map)));
}

void vp_stand_in_announce(const struct vp_occasion *o, uint32_t pid, uint32_t tid)
{
	if (is_news(o->machine, (struct vp_told_map){ .start = tid }))
		put_comm(o, pid, tid, NULL, 0);
}

/* perf has rules for these that would lead it to the host's files. */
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

static char *harmless_name(const struct vp_file *file)
{
	if (!file)
		return g_strdup("[guest.anon]");
	if (file->path[0] == '[')
		return g_strconcat("[guest.", file->path + 1, NULL);
	return is_special_to_perf(file->path) ? g_build_filename("/[guest]", file->path, NULL)
					      : g_strdup(file->path);
}

/* perf keys a file by its name, so a second file at one path gets a directory in front. */
static const char *name_in_machine(struct vp_machine *machine, const struct vp_file *file,
				   const struct vp_buildid *id)
{
	char *name = g_hash_table_lookup(machine->dso_names, file);
	if (name)
		return name;
	g_autofree char *plain = harmless_name(file);
	struct vp_buildid_hex hex = vp_buildid_hex(id);
	g_autofree char *candidate = g_strdup(plain);
	void *holder = NULL, *kept = NULL;
	if (g_hash_table_lookup_extended(machine->dso_ids, candidate, &kept, &holder) &&
	    strcmp(holder, hex.text) != 0) {
		g_free(candidate);
		candidate =
			g_strdup_printf("/[%.8s]%s%s", hex.text, plain[0] == '/' ? "" : "/", plain);
		if (!g_hash_table_lookup_extended(machine->dso_ids, candidate, &kept, NULL))
			kept = NULL;
	}
	if (!kept) {
		kept = g_steal_pointer(&candidate);
		g_hash_table_insert(machine->dso_ids, kept, g_strdup(hex.text));
	}
	g_hash_table_insert(machine->dso_names, (void *)file, kept);
	return kept;
}

int vp_mapping_announce(const struct vp_occasion *o, const struct vp_process *process,
			const struct vp_mapping *mapping, const struct vp_symtab **symbols,
			struct vp_error *err)
{
	const struct vp_map *map = mapping->map;
	*symbols = NULL;
	if (vp_injector_is_dry(o->inj)) {
		if (map->file)
			vp_file_want(map->file);
		return 0;
	}
	*symbols = map->file ? vp_file_symbols(map->file) : NULL;
	if (!is_news(o->machine, (struct vp_told_map){ process, map, mapping->start, mapping->end,
						       mapping->life.from }))
		return 0;
	/* Even a file without symbols needs an id, or perf would open its path on the host. */
	struct vp_buildid id;
	VP_TRY(vp_symbol_store_add_file(o->inj->store, map->file, &id, err));
	const struct vp_map_record record = {
		PERF_RECORD_MISC_GUEST_USER,
		process->pid,
		mapping->start,
		mapping->end,
		map->offset + (mapping->start - map->start),
		&id,
		name_in_machine(o->machine,
				map->file && map->file->twin ? map->file->twin : map->file, &id)
	};
	vp_announce_map_record(o, &record, mapping->life.from);
	return 0;
}
