#include "host/events/replay.h"

#include "host/import/kernel_maps.h"
#include "host/model/id.h"
#include "host/model/limits.h"
#include "host/perfdata/rounds.h"
#include "host/profile/output.h"
#include "host/symbols/file_store.h"

/* Pruning visits everything, so it waits until there is this much, and twice what it last left. */
#define WORTH_PRUNING 50000
#define MAX_MACHINES 65536

struct machine {
	struct vp_replayed_machine shown;
	struct vp_boot *boot;
	struct vp_kernel_maps *kernel;
	bool has_new_kernel_maps, said_overflow;
	size_t held_after_pruning;
};

struct waiting_event {
	uint64_t time;
	struct machine *machine;
	struct vp_task_event event; /* owns its name */
	struct vp_dso *dso;
};

struct vp_replay {
	struct vp_reader *reader; /* NULL if it is handed its records */
	const struct vp_reader_info *info;
	struct vp_header *header;
	struct vp_cursor batch; /* what is left of the reader's last */
	uint64_t records;
	bool has_times, ended;
	struct vp_rounds rounds;
	/* perf takes a record that comes too late as if it had this time: in the user's round, and
	 * in the last that was read. */
	uint64_t floor, next_floor;
	GArray *waiting;

	struct vp_model *model;
	GHashTable *machines;
	struct vp_file_store *store;
	GHashTable *unloaded; /* a vp_dso to its vp_stored_file */
};

static void free_machine(void *machine)
{
	vp_kernel_maps_free(((struct machine *)machine)->kernel);
	g_free(machine);
}

static void clear_waiting(void *waiting)
{
	g_free((char *)((struct waiting_event *)waiting)->event.name);
}

void vp_replay_free(struct vp_replay *r)
{
	if (!r)
		return;
	g_array_unref(r->waiting);
	g_hash_table_unref(r->unloaded);
	g_hash_table_unref(r->machines);
	vp_model_free(r->model);
	vp_file_store_free(r->store);
	vp_reader_free(r->reader);
	g_free(r);
}

static struct machine *machine_of(struct vp_replay *r, uint32_t pid)
{
	struct machine *m = g_hash_table_lookup(r->machines, GUINT_TO_POINTER(pid));
	if (m)
		return m;
	m = g_new0(struct machine, 1);
	m->shown = (struct vp_replayed_machine){ pid,
						 vp_model_add_guest(r->model, pid, NULL),
						 vp_model_add_guest(r->model, pid, NULL),
						 vp_new_id(),
						 vp_new_id(),
						 0 };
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
	if (file->user_data)
		return file->user_data;
	file->user_data = vp_dsos_add(vp_boot_dsos(m->boot), file->kind, file->path, &identity->id,
				      (struct vp_dso_handle){ 0 });
	if (file->user_data)
		g_hash_table_insert(r->unloaded, file->user_data, file);
	return file->user_data;
}

bool vp_replay_load(struct vp_replay *r, struct vp_dso *dso)
{
	void *found;
	if (!g_hash_table_steal_extended(r->unloaded, dso, NULL, &found))
		return false;
	const struct vp_stored_file *file = found;
	struct vp_symbols *symbols = vp_file_store_load(r->store, file);
	if (symbols)
		vp_dsos_set_symbols(vp_boot_dsos(machine_of(r, file->machine_pid)->boot), dso,
				    symbols);
	return symbols;
}

static void on_sideband(struct vp_replay *r, const struct vp_record *record, uint32_t machine_pid,
			uint64_t time)
{
	struct waiting_event w = { .time = time };
	struct vp_file_identity identity;
	/* The maps that `perf kvm record` makes up belong to no machine. */
	if ((vp_record_is_guest(record) && !machine_pid) ||
	    !vp_sideband_parse(record->type, record->misc, vp_record_body(record), &w.event,
			       &identity))
		return;
	w.machine = machine_of(r, vp_record_is_guest(record) ? machine_pid : 0);
	if (w.event.kind == VP_TASK_MAP &&
	    (vp_record_cpumode(record) == PERF_RECORD_MISC_KERNEL ||
	     vp_record_cpumode(record) == PERF_RECORD_MISC_GUEST_KERNEL)) {
		vp_kernel_maps_add(w.machine->kernel, &w.event, &identity);
		w.machine->has_new_kernel_maps = true;
		return;
	}
	if (w.event.kind == VP_TASK_MAP)
		w.dso = dso_of(r, w.machine, &w.event, &identity);
	/* perf keeps the old maps after an exec. They name the callers of execve() until it
	 * returns. */
	if (w.event.kind == VP_TASK_EXEC)
		w.event.kind = VP_TASK_COMM;
	/* A fork that perf or inject has made up hands nothing down. */
	if (w.event.kind == VP_TASK_FORK && record->misc & PERF_RECORD_MISC_FORK_EXEC &&
	    w.event.pid == w.event.tid)
		w.event.parent_tid = 0;
	/* A guest's comm starts with the name of its VM. */
	const char *slash = w.event.kind == VP_TASK_COMM && w.machine->shown.pid
				    ? strchr(w.event.name, '/')
				    : NULL;
	w.event.name =
		w.event.kind == VP_TASK_MAP ? NULL : g_strdup(slash ? slash + 1 : w.event.name);
	w.event.time = time;
	g_array_append_val(r->waiting, w);
}

static void see(struct vp_replay *r, const struct vp_record *record)
{
	const struct vp_id_owner *owner = vp_header_owner(r->header, record);
	uint64_t time = r->has_times ? vp_record_origin(owner->event, record).time : r->records;
	vp_rounds_see(&r->rounds, time);
	if (record->type != PERF_RECORD_SAMPLE)
		on_sideband(r, record, owner->machine_pid,
			    time == VP_FOREVER ? r->next_floor : MAX(time, r->next_floor));
}

static int read_round(struct vp_replay *r, struct vp_error *err)
{
	r->floor = r->next_floor;
	r->next_floor = r->rounds.delivered;
	while (!r->ended) {
		for (struct vp_record record; vp_batch_next(&r->batch, &record);) {
			r->records++;
			if (record.type == VP_RECORD_FINISHED_ROUND)
				return 0;
			if (record.type < VP_RECORD_FIRST_OF_TOOL)
				see(r, &record);
		}
		if (g_hash_table_size(r->machines) > MAX_MACHINES)
			return vp_error_set(err, E2BIG, "%s is past the limit of %d machines",
					    r->info->name, MAX_MACHINES);
		VP_TRY(vp_reader_next(r->reader, &r->batch, err));
		r->ended = !r->batch.left;
	}
	return 0;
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

static void load_kernel(struct vp_replay *r, struct machine *m)
{
	struct vp_kernel *kernel = vp_boot_kernel(m->boot);
	VP_AUTO_BUFFER text = { 0 };
	if (!vp_kernel_core(kernel) && vp_kernel_maps_has_core(m->kernel))
		(m->shown.pid ? read_guest_kallsyms : read_host_kallsyms)(r, m, &text);
	VP_AUTO(vp_snapshot_freep)
	struct vp_snapshot *snapshot = vp_kernel_maps_snapshot(m->kernel, vp_buffer_text(&text));
	/* A snapshot that is older than what is known gives only the core, which can come late. Any
	 * other would end the code that KSYMBOL records have added. */
	vp_kernel_confirm(kernel, vp_kernel_is_empty(kernel) ? 0 : 1);
	vp_kernel_apply(kernel, snapshot, (struct vp_span){ 0, 0 });
	m->shown.kernel_version = vp_new_id();
	m->has_new_kernel_maps = false;
}

static void apply_now(struct vp_boot *boot, const struct vp_task_event *event, struct vp_dso *dso)
{
	vp_boot_add_event(boot, event, dso);
	vp_boot_apply_events(boot, event->time);
}

static void deliver(const void *item, void *context)
{
	(void)context;
	const struct waiting_event *w = item;
	struct vp_replayed_machine *machine = &w->machine->shown;
	struct vp_boot *boot = w->machine->boot;
	struct vp_task_event event = w->event;
	if (event.kind == VP_TASK_MAP && (!event.pid || event.pid >= VP_PID_LIMIT)) {
		boot = vp_guest_last_boot(machine->pidless);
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
	apply_now(boot, &event, w->dso);
	if (event.kind == VP_TASK_KSYMBOL_ADD || event.kind == VP_TASK_KSYMBOL_REMOVE) {
		machine->kernel_version = vp_new_id();
		machine->kernel_changed_at = MAX(machine->kernel_changed_at, event.time);
	} else {
		machine->tasks_version = vp_new_id();
	}
}

static void prepare_machine(void *pid, void *machine, void *replay)
{
	(void)pid;
	struct vp_replay *r = replay;
	struct machine *m = machine;
	if (m->has_new_kernel_maps)
		load_kernel(r, m);
	if (vp_tasks_held(vp_boot_tasks(m->boot)) < MAX(2 * m->held_after_pruning, WORTH_PRUNING))
		return;
	vp_boot_prune(m->boot, r->floor);
	m->held_after_pruning = vp_tasks_held(vp_boot_tasks(m->boot));
	m->shown.kernel_version = vp_new_id();
	m->shown.tasks_version = vp_new_id();
}

static void warn_of_overflow(void *pid, void *machine, void *replay)
{
	(void)pid;
	struct machine *m = machine;
	if (vp_boot_overflowed(m->boot) && !m->said_overflow)
		vp_warn("%s has too many processes at once, so some stay unnamed",
			((struct vp_replay *)replay)->info->name);
	m->said_overflow = vp_boot_overflowed(m->boot);
}

static void apply_up_to(struct vp_replay *r, uint64_t time)
{
	g_hash_table_foreach(r->machines, prepare_machine, r);
	vp_rounds_deliver(r->waiting, time, deliver, NULL);
	g_hash_table_foreach(r->machines, warn_of_overflow, r);
	vp_model_touch(r->model);
}

int vp_replay_next_round(struct vp_replay *r, struct vp_error *err)
{
	VP_TRY(read_round(r, err));
	vp_rounds_finish(&r->rounds);
	apply_up_to(r, r->ended ? VP_FOREVER : r->rounds.delivered);
	return 0;
}

struct vp_replay *vp_replay_new(const struct vp_reader *reader)
{
	const struct vp_evsel *first = vp_reader_header(reader)->events->pdata[0];
	struct vp_replay *r = g_new(struct vp_replay, 1);
	*r = (struct vp_replay){
		.info = vp_reader_info(reader),
		.header = vp_reader_header(reader),
		.has_times = first->at.time && first->attr.sample_id_all,
		.waiting = g_array_new(FALSE, FALSE, sizeof(struct waiting_event)),
		.model = vp_model_new(),
		.machines = g_hash_table_new_full(NULL, NULL, NULL, free_machine),
		.store = vp_file_store_new(reader),
		.unloaded = g_hash_table_new(NULL, NULL),
	};
	g_array_set_clear_func(r->waiting, clear_waiting);
	return r;
}

void vp_replay_feed(struct vp_replay *r, struct vp_cursor records, uint64_t needed_from)
{
	for (struct vp_record record; vp_batch_next(&records, &record);)
		see(r, &record);
	r->floor = needed_from;
	r->next_floor = r->rounds.newest;
	apply_up_to(r, VP_FOREVER);
}

int vp_replay_open(const struct vp_reader *profile, struct vp_replay **out, struct vp_error *err)
{
	struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_reopen(profile, &reader, err));
	struct vp_replay *r = vp_replay_new(reader);
	r->reader = reader;
	int result = read_round(r, err);
	vp_rounds_finish(&r->rounds);
	result = result < 0 ? result : vp_replay_next_round(r, err);
	if (result < 0)
		vp_replay_free(r);
	else
		*out = r;
	return result;
}

const struct vp_model *vp_replay_model(const struct vp_replay *r)
{
	return r->model;
}

uint64_t vp_replay_time(const struct vp_replay *r, uint64_t time, uint64_t number)
{
	return !r->has_times ? number : time == VP_FOREVER ? r->floor : MAX(time, r->floor);
}

const char *vp_replay_region_file(const struct vp_replayed_machine *machine,
				  const struct vp_region *region)
{
	return vp_kernel_maps_file(((const struct machine *)machine)->kernel, region);
}
