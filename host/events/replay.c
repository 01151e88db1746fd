#include "host/events/replay.h"

#include "host/events/queue.h"
#include "host/events/state_records.h"
#include "host/import/kernel_maps.h"
#include "host/model/id.h"
#include "host/symbols/file_store.h"

/* Pruning visits everything, so it waits until there is this much, and twice what it last left. */
#define WORTH_PRUNING 50000
#define MAX_MACHINES 65536
/* A JIT that never uses an address twice would otherwise fill a monitor's memory. */
#define MAX_OLD_MAPS 4096

struct machine {
	struct vp_replayed_machine shown;
	struct vp_boot *boot;
	struct vp_kernel_maps *kernel;
	bool has_new_kernel_maps, has_warned_of_overflow;
	size_t held_after_pruning;
};

struct waiting_record {
	uint64_t time;
	struct machine *machine;
	struct vp_dso *dso; /* of a map */
	uint8_t record[];
};

struct vp_replay {
	const struct vp_reader_info *info;
	struct vp_header *header;
	bool follows_code;
	struct vp_queue *waiting;
	uint64_t applied_up_to, earliest_waiting;

	struct vp_thread_table *threads;
	struct vp_model *model;
	GHashTable *machines;
	struct vp_file_store *store;
	GHashTable *files, *loaded;	   /* a vp_dso to its vp_stored_file; and a set of them */
	struct vp_buffer host_kernel_maps; /* their records */
};

static void free_machine(void *machine)
{
	vp_kernel_maps_free(((struct machine *)machine)->kernel);
	g_free(machine);
}

struct vp_replay *vp_replay_new(const struct vp_reader *reader)
{
	struct vp_replay *r = g_new(struct vp_replay, 1);
	*r = (struct vp_replay){
		.info = vp_reader_info(reader),
		.header = vp_reader_header(reader),
		.waiting = vp_queue_new(),
		.earliest_waiting = VP_FOREVER,
		.threads = vp_thread_table_new(),
		.model = vp_model_new(),
		.machines = g_hash_table_new_full(NULL, NULL, NULL, free_machine),
		.store = vp_file_store_new(reader),
		.files = g_hash_table_new(NULL, NULL),
		.loaded = g_hash_table_new(NULL, NULL),
	};
	return r;
}

void vp_replay_free(struct vp_replay *r)
{
	vp_queue_free(r->waiting);
	vp_thread_table_free(r->threads);
	g_hash_table_unref(r->files);
	g_hash_table_unref(r->loaded);
	g_hash_table_unref(r->machines);
	vp_model_free(r->model);
	vp_file_store_free(r->store);
	vp_buffer_clear(&r->host_kernel_maps);
	g_free(r);
}

void vp_replay_follow_code(struct vp_replay *r)
{
	r->follows_code = true;
}

bool vp_replay_follows_code(const struct vp_replay *r)
{
	return r->follows_code;
}

static struct machine *machine_of(struct vp_replay *r, uint32_t pid)
{
	struct machine *m = g_hash_table_lookup(r->machines, GUINT_TO_POINTER(pid));
	if (m)
		return m;
	m = g_new0(struct machine, 1);
	m->shown = (struct vp_replayed_machine){ .pid = pid,
						 .guest = vp_model_add_guest(r->model, pid, NULL),
						 .pidless = vp_model_add_guest(r->model, pid, NULL),
						 .kernel_version = vp_new_id(),
						 .tasks_version = vp_new_id() };
	m->boot = vp_guest_add_boot(m->shown.guest);
	vp_guest_add_boot(m->shown.pidless);
	m->kernel = vp_kernel_maps_new(r->header, pid);
	g_hash_table_insert(r->machines, GUINT_TO_POINTER(pid), m);
	return m;
}

struct vp_replayed_machine *vp_replay_machine(struct vp_replay *r, uint32_t pid)
{
	return &machine_of(r, pid)->shown;
}

static struct vp_dso *dso_of(struct vp_replay *r, struct machine *m,
			     const struct vp_task_event *map,
			     const struct vp_file_identity *identity)
{
	struct vp_stored_file *file = vp_file_store_get(r->store, m->shown.pid, map, identity);
	if (!file->user_data)
		file->user_data = vp_dsos_add(vp_boot_dsos(m->boot), file->kind, file->path,
					      &identity->id, (struct vp_dso_handle){ 0 });
	if (file->user_data)
		g_hash_table_insert(r->files, file->user_data, file);
	return file->user_data;
}

static bool parse(const struct vp_record *record, struct vp_task_event *event,
		  struct vp_file_identity *identity)
{
	return vp_sideband_parse(record->type, record->misc, vp_record_body(record), event,
				 identity);
}

const char *vp_split_guest_comm(const char *comm, char **vm_name)
{
	const char *slash = strchr(comm, '/');
	if (slash && vm_name)
		*vm_name = vp_printable(comm, (size_t)(slash - comm));
	return slash ? slash + 1 : comm;
}

static void add_kernel_map(struct vp_replay *r, struct machine *m, const struct vp_record *record,
			   const struct vp_task_event *map, const struct vp_file_identity *identity)
{
	vp_kernel_maps_add(m->kernel, map, identity);
	m->has_new_kernel_maps = true;
	m->shown.tasks_version = vp_new_id();
	if (!m->shown.pid)
		vp_buffer_put(&r->host_kernel_maps, record->data, record->size);
}

int vp_replay_take(struct vp_replay *r, const struct vp_record *record, uint32_t machine_pid,
		   uint64_t time, char **vm_name, struct vp_error *err)
{
	struct vp_task_event event;
	struct vp_file_identity identity;
	bool is_of_thread = record->type == PERF_RECORD_COMM || record->type == PERF_RECORD_FORK ||
			    record->type == PERF_RECORD_EXIT;
	/* The maps that `perf kvm record` makes up belong to no machine. */
	if ((!is_of_thread && !r->follows_code) || (vp_record_is_guest(record) && !machine_pid) ||
	    !parse(record, &event, &identity))
		return 0;
	if (g_hash_table_size(r->machines) > MAX_MACHINES)
		return vp_error_set(err, E2BIG, "%s is past the limit of %d machines",
				    r->info->name, MAX_MACHINES);
	struct machine *m = machine_of(r, vp_record_is_guest(record) ? machine_pid : 0);
	if (machine_pid && record->type == PERF_RECORD_COMM)
		vp_split_guest_comm(event.name, vm_name);
	if (event.kind == VP_TASK_MAP &&
	    (vp_record_cpumode(record) == PERF_RECORD_MISC_KERNEL ||
	     vp_record_cpumode(record) == PERF_RECORD_MISC_GUEST_KERNEL)) {
		add_kernel_map(r, m, record, &event, &identity);
		return 0;
	}
	/* The store learns of a file early, since a second file at one path changes which symbols
	 * the first may have. */
	struct vp_dso *dso = event.kind == VP_TASK_MAP ? dso_of(r, m, &event, &identity) : NULL;
	struct waiting_record *w = vp_queue_add(r->waiting, time, sizeof(*w) + record->size);
	*w = (struct waiting_record){ time, m, dso };
	memcpy(w->record, record->data, record->size);
	r->earliest_waiting = MIN(r->earliest_waiting, time);
	return 0;
}

static void apply_now(struct vp_boot *boot, const struct vp_task_event *event, struct vp_dso *dso)
{
	vp_boot_add_event(boot, event, dso);
	vp_boot_apply_events(boot, event->time);
}

static void apply_to_machine(struct machine *m, struct vp_task_event event, struct vp_dso *dso)
{
	struct vp_boot *boot = m->boot;
	if (event.kind == VP_TASK_MAP && (!event.pid || event.pid >= VP_PID_LIMIT)) {
		boot = vp_guest_last_boot(m->shown.pidless);
		event.pid = VP_PIDLESS_TID;
	}
	/* The model finds maps through a thread, and perf needs no COMM for that. */
	if (event.kind == VP_TASK_MAP &&
	    !vp_tasks_find(vp_boot_tasks(boot), event.pid, event.time, &VP_ALWAYS))
		apply_now(boot,
			  &(struct vp_task_event){ .kind = VP_TASK_COMM,
						   .pid = event.pid,
						   .tid = event.pid,
						   .time = event.time },
			  NULL);
	apply_now(boot, &event, dso);
	if (event.kind == VP_TASK_KSYMBOL_ADD || event.kind == VP_TASK_KSYMBOL_REMOVE) {
		m->shown.kernel_version = vp_new_id();
		m->shown.kernel_changed_at = MAX(m->shown.kernel_changed_at, event.time);
	} else {
		m->shown.tasks_version = vp_new_id();
	}
}

static void apply(struct vp_replay *r, const struct waiting_record *w)
{
	const struct vp_record record = vp_record_at(w->record);
	struct machine *m = w->machine;
	struct vp_task_event event;
	struct vp_file_identity identity;
	parse(&record, &event, &identity);
	if (!m->shown.pid) {
		/* A thread's life goes by the record's own time, which is 0 for what perf found. */
		uint64_t time =
			vp_trailer_origin(vp_header_owner(r->header, &record)->event, &record).time;
		event.time = time == VP_FOREVER ? 0 : time;
		vp_thread_table_apply(r->threads, &event);
		if (!r->follows_code)
			return;
	}
	event.time = w->time;
	/* perf keeps the old maps after an exec. They name the callers of execve() until it
	 * returns. */
	if (event.kind == VP_TASK_EXEC)
		event.kind = VP_TASK_COMM;
	/* A fork that perf or inject has made up hands nothing down. */
	if (event.kind == VP_TASK_FORK && record.misc & PERF_RECORD_MISC_FORK_EXEC &&
	    event.pid == event.tid)
		event.parent_tid = 0;
	if (event.kind == VP_TASK_COMM && m->shown.pid)
		event.name = vp_split_guest_comm(event.name, NULL);
	if (event.kind == VP_TASK_MAP)
		event.name = NULL;
	apply_to_machine(m, event, w->dso);
}

static void prune_machine(struct machine *m, uint64_t before)
{
	vp_boot_prune(m->boot, before);
	m->held_after_pruning = vp_tasks_held(vp_boot_tasks(m->boot));
	m->shown.pruned_before = MAX(m->shown.pruned_before, before);
	m->shown.kernel_version = vp_new_id();
	m->shown.tasks_version = vp_new_id();
}

void vp_replay_apply(struct vp_replay *r, uint64_t up_to, uint64_t needed_from)
{
	r->applied_up_to = up_to;
	if (r->earliest_waiting > up_to)
		return;
	r->earliest_waiting = vp_add_sat(up_to, 1);
	vp_queue_release(r->waiting, up_to, true);
	for (const struct waiting_record *w; (w = vp_queue_next(r->waiting));) {
		struct machine *m = w->machine;
		if (needed_from > m->shown.pruned_before &&
		    vp_tasks_held(vp_boot_tasks(m->boot)) >=
			    MAX(2 * m->held_after_pruning, WORTH_PRUNING))
			prune_machine(m, needed_from);
		apply(r, w);
		if (vp_boot_overflowed(m->boot) && !m->has_warned_of_overflow)
			vp_warn("%s has too many processes at once, so some stay unnamed",
				r->info->name);
		m->has_warned_of_overflow = vp_boot_overflowed(m->boot);
	}
	vp_model_touch(r->model);
}

/* A thread is still sampled for a moment after its exit. */
static bool is_present(const struct vp_replay *r, const struct vp_thread *thread)
{
	return thread->life.until >= vp_sub_sat(r->applied_up_to, VP_SECOND) &&
	       vp_thread_table_find(r->threads, thread->tid, VP_FOREVER) == thread;
}

/* Returns the host's vp_process that have a present thread. The caller frees the array. */
static GPtrArray *present_processes(struct vp_replay *r)
{
	const struct vp_tasks *tasks = vp_boot_tasks(machine_of(r, 0)->boot);
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	GPtrArray *processes = g_ptr_array_new();
	VP_EACH(const struct vp_thread, thread, vp_thread_table_all(r->threads)) {
		const struct vp_task *task =
			is_present(r, thread)
				? vp_tasks_find(tasks, thread->tid, VP_FOREVER - 1, &VP_ALWAYS)
				: NULL;
		if (task && task->process->maps && g_hash_table_add(listed, task->process))
			g_ptr_array_add(processes, task->process);
	}
	return processes;
}

static void keep_waiting_file(const void *waiting, void *context)
{
	(void)context;
	vp_dso_keep(((const struct waiting_record *)waiting)->dso);
}

static void prune_host_code(struct vp_replay *r, uint64_t before)
{
	struct machine *host = machine_of(r, 0);
	g_autoptr(GPtrArray) processes = present_processes(r);
	VP_EACH(const struct vp_process, process, processes)
		vp_maps_thin_out(process->maps, MAX_OLD_MAPS);
	/* Every file is released for the length of this call, so only those that are mapped stay.
	 */
	const GPtrArray *dsos = vp_dsos_list(vp_boot_dsos(host->boot));
	VP_EACH(struct vp_dso, dso, dsos)
		vp_dsos_release(vp_boot_dsos(host->boot), dso, 0);
	vp_queue_each(r->waiting, keep_waiting_file, NULL);
	vp_boot_prune(vp_guest_last_boot(host->shown.pidless), before);
	vp_boot_apply_events(host->boot, before);
	prune_machine(host, before);

	g_autoptr(GHashTable) left = g_hash_table_new(NULL, NULL);
	VP_EACH(struct vp_dso, dso, dsos) {
		vp_dsos_release(vp_boot_dsos(host->boot), dso, VP_FOREVER);
		g_hash_table_add(left, dso);
	}
	GHashTableIter each;
	g_hash_table_iter_init(&each, r->files);
	for (void *dso, *file; g_hash_table_iter_next(&each, &dso, &file);) {
		if (((struct vp_stored_file *)file)->machine_pid ||
		    g_hash_table_contains(left, dso))
			continue;
		g_hash_table_remove(r->loaded, dso);
		vp_file_store_remove(r->store, file);
		g_hash_table_iter_remove(&each);
	}
	vp_model_touch(r->model);
}

void vp_replay_prune(struct vp_replay *r, uint64_t before)
{
	vp_thread_table_prune(r->threads, before);
	if (r->follows_code)
		prune_host_code(r, before);
}

const struct vp_model *vp_replay_model(const struct vp_replay *r)
{
	return r->model;
}

struct vp_thread_table *vp_replay_threads(const struct vp_replay *r)
{
	return r->threads;
}

static void take_waiting_name(const void *waiting, void *context)
{
	struct vp_thread *thread = context;
	const struct waiting_record *w = waiting;
	const struct vp_record record = vp_record_at(w->record);
	struct vp_task_event comm;
	struct vp_file_identity identity;
	if (record.type != PERF_RECORD_COMM || w->machine->shown.pid ||
	    !parse(&record, &comm, &identity) || comm.pid != thread->pid || comm.tid != thread->tid)
		return;
	g_strlcpy(thread->name, comm.name, sizeof(thread->name));
	thread->has_inherited_name = false;
}

uint32_t vp_replay_vcpu_index(struct vp_replay *r, uint32_t pid, uint32_t tid)
{
	/* This takes all that perf found at its start out of the search below. */
	vp_replay_apply(r, r->applied_up_to, 0);
	const struct vp_thread *known = vp_thread_table_find(r->threads, tid, VP_FOREVER);
	struct vp_thread thread =
		known && known->pid == pid ? *known : (struct vp_thread){ .pid = pid, .tid = tid };
	if (vp_thread_vcpu_index(&thread) == VP_NO_CPU)
		vp_queue_each(r->waiting, take_waiting_name, &thread);
	return vp_thread_vcpu_index(&thread);
}

static void read_host_kallsyms(const struct vp_replay *r, const struct machine *m,
			       struct vp_buffer *text)
{
	if (vp_kernel_maps_is_this_boot(m->kernel))
		vp_file_store_trust_boot(r->store);
	vp_kernel_maps_read_symbols(m->kernel, r->info, text);
}

static void read_guest_kallsyms(const struct vp_replay *r, const struct machine *m,
				struct vp_buffer *text)
{
	const struct vp_reader_info *info = r->info;
	g_autofree char *path = g_strdup_printf(
		"%s/kcore_dir__%u/kallsyms", info->directory ? info->directory : "", m->shown.pid);
	bool is_there =
		info->directory && vp_read_file(path, (size_t)VP_MAX_KALLSYMS_MIB << 20, text) == 0;
	if (is_there && vp_kernel_maps_accept(m->kernel, vp_buffer_text(text)))
		return;
	text->len = 0;
	vp_warn("%s %s kcore_dir__%u/kallsyms, so that guest's kernel stays unnamed; copy a "
		"profile directory whole",
		info->name, is_there ? "has a cut or foreign" : "lacks", m->shown.pid);
}

void vp_replay_load_kernel(struct vp_replay *r, struct vp_replayed_machine *machine)
{
	struct machine *m = (struct machine *)machine;
	struct vp_kernel *kernel = vp_boot_kernel(m->boot);
	if (!m->has_new_kernel_maps)
		return;
	VP_AUTO_BUFFER text = { 0 };
	if (!vp_kernel_core(kernel) && vp_kernel_maps_has_core(m->kernel))
		(m->shown.pid ? read_guest_kallsyms : read_host_kallsyms)(r, m, &text);
	VP_AUTO(vp_snapshot_freep)
	struct vp_snapshot *snapshot = vp_kernel_maps_snapshot(m->kernel, vp_buffer_text(&text));
	vp_kernel_add_permanent(kernel, snapshot);
	m->shown.kernel_version = vp_new_id();
	m->has_new_kernel_maps = false;
}

bool vp_replay_load_file(struct vp_replay *r, struct vp_dso *dso)
{
	const struct vp_stored_file *file = g_hash_table_lookup(r->files, dso);
	if (!file || !g_hash_table_add(r->loaded, dso))
		return false;
	struct vp_symbols *symbols = vp_file_store_load(r->store, file);
	if (symbols)
		vp_dsos_set_symbols(vp_boot_dsos(machine_of(r, file->machine_pid)->boot), dso,
				    symbols);
	return symbols;
}

const char *vp_replay_region_file(const struct vp_replayed_machine *machine,
				  const struct vp_region *region)
{
	return vp_kernel_maps_file(((const struct machine *)machine)->kernel, region);
}

static void put_waiting(const void *waiting, void *out)
{
	const struct vp_record record =
		vp_record_at(((const struct waiting_record *)waiting)->record);
	vp_buffer_put(out, record.data, record.size);
}

static void put_maps(const struct vp_replay *r, const struct vp_process *process,
		     struct vp_buffer *out)
{
	g_autoptr(GArray) maps = vp_maps_present(process->maps);
	for (guint i = 0; i < maps->len; i++) {
		const struct vp_map *map = &g_array_index(maps, struct vp_map, i);
		const struct vp_stored_file *file = g_hash_table_lookup(r->files, map->dso);
		bool is_anonymous = !file || file->kind == VP_FILE_JIT;
		vp_put_map_record(
			r->header,
			&(struct vp_task_event){ .pid = process->pid,
						 .start = map->start,
						 .len = map->end - map->start,
						 .offset = map->offset,
						 .name = is_anonymous ? "//anon" : file->path },
			is_anonymous ? &(struct vp_file_identity){ 0 } : &file->identity, out);
	}
}

void vp_replay_put_state(struct vp_replay *r, struct vp_buffer *out)
{
	vp_buffer_put(out, r->host_kernel_maps.data, r->host_kernel_maps.len);
	g_autoptr(GPtrArray) regions = vp_kernel_regions(vp_boot_kernel(machine_of(r, 0)->boot));
	VP_EACH(const struct vp_region, region, regions)
		if (region->kind == VP_REGION_GENERATED && region->life.until == VP_FOREVER)
			vp_put_ksymbol_record(r->header, region->name, region->start,
					      region->end - region->start, out);
	/* perf gives a thread the maps of its leader, so the leaders come first. */
	for (int of_leaders = 1; of_leaders >= 0; of_leaders--)
		VP_EACH(const struct vp_thread, thread, vp_thread_table_all(r->threads))
			if ((thread->pid == thread->tid) == of_leaders && thread->name[0] &&
			    is_present(r, thread))
				vp_put_comm_record(r->header, thread->pid, thread->tid,
						   thread->name, out);
	g_autoptr(GPtrArray) processes = present_processes(r);
	VP_EACH(const struct vp_process, process, processes)
		put_maps(r, process, out);
	vp_queue_each(r->waiting, put_waiting, out);
}
