#include "host/inject/machine.h"

#include "host/base/string_hash.h"

#include <sys/mman.h>

/* The pids of a VM's machines must fit perf's, which are signed. */
#define MAX_MACHINES (INT32_MAX / VP_MACHINE_PID_STEP)

/* A generation must outlast the samples that perf has not yet sorted. */
#define GENERATION_SIZE 4096
#define GENERATION_ROUNDS 4
#define GENERATION_TIME (60 * VP_SECOND)

struct machines {
	GPtrArray *list;
	bool first_pid_is_taken, ran_out;
	uint32_t last_step;
};

static uint64_t append_id(struct vp_emitter *e, struct vp_evsel *evsel)
{
	return vp_ids_append(e->setup.header, evsel);
}

static uint64_t take_spare_id(struct vp_emitter *e, struct vp_evsel *evsel)
{
	return vp_spare_ids_take(e->setup.spare_ids, evsel);
}

static void return_spare_id(struct vp_emitter *e, unsigned evsel_index, uint64_t id)
{
	vp_spare_ids_return(e->setup.spare_ids, evsel_index, id);
}

static void add_build_id_to_header(struct vp_emitter *e, const struct vp_build_id_entry *entry)
{
	vp_build_id_put(entry, vp_header_edit_feature(e->setup.header, VP_FEATURE_BUILD_ID));
}

static void write_build_id_record(struct vp_emitter *e, const struct vp_build_id_entry *entry)
{
	VP_AUTO_BUFFER bytes = { 0 };
	vp_build_id_put(entry, &bytes);
	struct vp_record record = vp_record_at(bytes.data);
	vp_writer_put_tool_record(e->setup.writer, &record);
}

static const struct vp_layout_ops layouts[] = {
	[VP_LAYOUT_DIRECTORY] = { .new_id = append_id,
				  .put_build_id = add_build_id_to_header,
				  .map_kernel = vp_emit_kernel_maps },
	[VP_LAYOUT_FILE] = { .new_id = append_id, .put_build_id = add_build_id_to_header },
	[VP_LAYOUT_STREAM] = { .new_id = take_spare_id,
			       .free_id = return_spare_id,
			       .put_build_id = write_build_id_record },
};

static void free_machine(void *pointer)
{
	struct vp_machine *machine = pointer;
	GHashTable *const tables[] = { machine->ids, machine->regions, machine->emitted,
				       machine->emitted_before, machine->dso_names };
	for (size_t i = 0; i < VP_COUNT(tables); i++)
		g_hash_table_unref(tables[i]);
	g_free(machine);
}

static void free_machines(void *machines)
{
	g_ptr_array_unref(((struct machines *)machines)->list);
	g_free(machines);
}

struct vp_emitter *vp_emitter_new(const struct vp_emitter_setup *setup)
{
	struct vp_emitter *e = g_new(struct vp_emitter, 1);
	*e = (struct vp_emitter){ .setup = *setup,
				  .layout = &layouts[setup->output->layout],
				  .cache = vp_buildid_cache_new(setup->output),
				  .guests =
					  g_hash_table_new_full(NULL, NULL, NULL, free_machines) };
	return e;
}

void vp_emitter_free(struct vp_emitter *e)
{
	if (!e)
		return;
	g_hash_table_unref(e->guests);
	vp_buildid_cache_free(e->cache);
	vp_buffer_clear(&e->record);
	g_free(e);
}

struct vp_buffer *vp_synthesize_begin(struct vp_emitter *e)
{
	e->record.len = 0;
	vp_buffer_zeros(&e->record, VP_RECORD_HEADER_SIZE);
	return &e->record;
}

void vp_synthesize_name(struct vp_buffer *record, const char *name)
{
	vp_buffer_string(record, name);
	vp_buffer_align(record, 8);
}

uint64_t vp_synthesize_time(const struct vp_emit_context *c, uint64_t from)
{
	/* An older sample may still come in this round, so the sample's own time is too late. */
	return MIN(c->origin.time, MAX(from, c->emitter->setup.rounds->delivered));
}

void vp_synthesize_end(const struct vp_emit_context *c, uint32_t type, uint16_t misc, uint64_t from)
{
	struct vp_emitter *e = c->emitter;
	struct vp_origin origin = c->origin;
	origin.time = vp_synthesize_time(c, from);
	vp_trailer_put(vp_header_output_type(e->setup.header, c->evsel), &origin, &e->record);
	vp_store(e->record.data, vp_record_header(type, misc, e->record.len), 8);
	vp_writer_put_records(e->setup.writer, e->record.data, e->record.len);
}

void vp_synthesize_mmap(const struct vp_emit_context *c, const struct vp_mmap_record *map,
			uint64_t from)
{
	struct vp_buffer *record = vp_synthesize_begin(c->emitter);
	vp_buffer_le32(record, map->pid);
	vp_buffer_le32(record, map->pid);
	vp_buffer_le64(record, map->start);
	vp_buffer_le64(record, map->end - map->start);
	vp_buffer_le64(record, map->offset);
	if (map->id) {
		vp_buffer_le32(record, map->id->len);
		vp_buffer_put(record, map->id->bytes, VP_BUILDID_MAX);
		vp_buffer_le32(record, PROT_READ | PROT_EXEC);
		vp_buffer_le32(record, MAP_PRIVATE);
	}
	vp_synthesize_name(record, map->name);
	vp_synthesize_end(c, map->id ? PERF_RECORD_MMAP2 : PERF_RECORD_MMAP,
			  map->cpumode | (map->id ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0), from);
}

static bool was_injected_before(const struct vp_header *h, uint32_t pid)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, h->owners);
	for (void *owner; h->has_guest_ids && g_hash_table_iter_next(&each, &owner, NULL);)
		if (((struct vp_id_owner *)owner)->machine_pid == pid)
			return true;
	return false;
}

/* The VMM's own pid is kept for a machine with names, if there can be one. */
static uint32_t new_machine_pid(const struct vp_emitter *e, struct machines *machines,
				const struct vp_guest *guest, const struct vp_boot *boot)
{
	uint32_t first = vp_vmm_pid_of(vp_guest_info(guest)->pid), pid = 0;
	if (!machines->first_pid_is_taken && (boot || !vp_guest_last_boot(guest))) {
		machines->first_pid_is_taken = true;
		pid = first;
	}
	while (!pid || was_injected_before(e->setup.header, pid))
		pid = first + ++machines->last_step * VP_MACHINE_PID_STEP;
	return pid;
}

/* Returns NULL for a boot once the guest has no pids left. One is always left for a NULL boot. */
static struct vp_machine *machine_of(struct vp_emitter *e, const struct vp_guest *guest,
				     const struct vp_boot *boot)
{
	struct machines *machines = g_hash_table_lookup(e->guests, guest);
	if (!machines) {
		machines = g_new0(struct machines, 1);
		machines->list = g_ptr_array_new_with_free_func(free_machine);
		g_hash_table_insert(e->guests, (void *)guest, machines);
	}
	VP_EACH(struct vp_machine, known, machines->list)
		if (known->boot == boot)
			return known;
	if (boot && machines->last_step + 1 >= MAX_MACHINES) {
		if (!machines->ran_out)
			vp_warn_vm(vp_guest_info(guest)->name,
				   "it has booted more often than perf has machines for, so its "
				   "later samples stay unnamed; start a new recording");
		machines->ran_out = true;
		return NULL;
	}
	struct vp_machine *machine = g_new(struct vp_machine, 1);
	*machine = (struct vp_machine){
		.guest = guest,
		.boot = boot,
		.boot_id = boot ? vp_boot_info(boot)->id : 0,
		.pid = new_machine_pid(e, machines, guest, boot),
		.ids = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.regions = vp_emitted_regions_new(),
		.emitted = vp_emitted_tasks_new(),
		.emitted_before = vp_emitted_tasks_new(),
		.dso_names = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free),
	};
	g_ptr_array_add(machines->list, machine);
	return machine;
}

bool vp_emitter_maps_whole(const struct vp_emitter *e, const struct vp_region *region)
{
	/* A map cannot be taken back, and of a live guest it is not known what will last. */
	return e->layout->map_kernel && (region->kind == VP_REGION_CORE ||
					 (region->kind == VP_REGION_MODULE &&
					  vp_region_is_permanent(region) && !e->setup.is_live));
}

bool vp_emitter_can_show(struct vp_emitter *e, const struct vp_guest *guest,
			 const struct vp_location *l, uint64_t ip)
{
	if (!l->boot)
		return true;
	if (!machine_of(e, guest, l->boot))
		return false;
	if (!l->in_kernel || l->function)
		return true;
	/* perf extends each symbol of a kallsyms up to the next, and the last some way beyond.
	 */
	const struct vp_region *core = vp_kernel_core(vp_boot_kernel(l->boot));
	if (core && vp_emitter_maps_whole(e, core) && ip >= core->start &&
	    ip < vp_add_sat(core->end, VP_CORE_OVERHANG))
		return false;
	/* In these cases perf may have a name that cannot be taken back at a definite time. */
	return l->outcome != VP_UNNAMED_STALE && l->outcome != VP_UNNAMED_REPLACED &&
	       (vp_boot_info(l->boot)->is_timed || !e->setup.is_live);
}

static void bind_id(const struct vp_emit_context *c, const struct vp_sample *sample)
{
	/* perf files the thread under the machine's pid among the host's, so a made-up pid must not
	 * come with a real thread. */
	uint32_t pid = c->machine->pid;
	uint32_t tid = pid == vp_guest_info(sample->guest)->pid ? sample->vcpu_tid : pid;
	const uint64_t unknown = UINT64_MAX;
	uint64_t words[] = { 0, 1, c->origin.id, unknown, unknown, tid, pid, sample->vcpu_index };
	words[0] = vp_record_header(VP_RECORD_ID_INDEX, 0, sizeof(words));
	struct vp_record record = vp_record_at((const uint8_t *)words);
	vp_writer_put_tool_record(c->emitter->setup.writer, &record);
	/* Each ID_INDEX of a machine makes perf call its tid 0 "swapper", as it does the host's. */
	vp_emit_idle_again(c);
}

/* There is an id for each event, machine and vCPU. */
static int find_id(struct vp_emit_context *c, const struct vp_sample *sample, struct vp_error *err)
{
	struct vp_emitter *e = c->emitter;
	uint64_t entry[] = { (uint64_t)sample->evsel->index << 32 | sample->vcpu_index, 0 };
	const uint64_t *known = g_hash_table_lookup(c->machine->ids, entry);
	if (known) {
		c->origin.id = known[1];
		return 0;
	}
	if (!sample->evsel->attr.sample_id_all ||
	    !(vp_header_output_type(e->setup.header, sample->evsel) &
	      (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)))
		return vp_error_set(err, ENOTSUP,
				    "%s has guest samples, but its records cannot carry ids; "
				    "record it with 'perf record --sample-identifier'",
				    e->setup.input);
	c->origin.id = entry[1] = e->layout->new_id(e, sample->evsel);
	if (!c->origin.id)
		return vp_error_set(
			err, E2BIG,
			"%s has more vCPUs than a stream has ids for; write it with -o DIRECTORY",
			e->setup.input);
	g_hash_table_add(c->machine->ids, g_memdup2(entry, sizeof(entry)));
	bind_id(c, sample);
	return 0;
}

static struct vp_emit_context context_of(struct vp_emitter *e, const struct vp_sample *sample,
					 const struct vp_location *location)
{
	return (struct vp_emit_context){ e, machine_of(e, sample->guest, location->boot),
					 sample->evsel, sample->origin };
}

int vp_emit_task(struct vp_emitter *e, struct vp_sample *sample, const struct vp_location *l,
		 struct vp_error *err)
{
	struct vp_emit_context c = context_of(e, sample, l);
	VP_TRY(find_id(&c, sample, err));
	if (l->boot)
		VP_TRY(vp_emit_kernel(&c, err));
	/* `perf diff` ignores the ids, and finds a record's machine by its pid. */
	if (l->task || l->is_followed) {
		c.origin.pid = l->task ? l->task->process->pid : VP_UNKNOWN_TASK_ID;
		c.origin.tid = l->task ? l->task->tid : VP_UNKNOWN_TASK_ID;
	}
	vp_emit_thread(&c, l->task);
	sample->origin = c.origin;
	return 0;
}

int vp_emit_code(struct vp_emitter *e, const struct vp_sample *sample, const struct vp_location *l,
		 struct vp_error *err)
{
	const struct vp_emit_context c = context_of(e, sample, l);
	if (l->in_kernel)
		return l->function ? vp_emit_kernel_function(&c, l, err) : 0;
	return l->is_mapped ? vp_emit_map(&c, l, err) : 0;
}

int vp_emit_cut(struct vp_emitter *e, const struct vp_sample *sample, const struct vp_location *l,
		struct vp_error *err)
{
	const struct vp_emit_context c = context_of(e, sample, l);
	return vp_emit_cut_map(&c, l->task, err);
}

static bool begin_generation(struct vp_machine *machine, uint64_t time)
{
	if (!machine->generation_rounds++)
		machine->generation_began = time;
	if (machine->generation_rounds < GENERATION_ROUNDS ||
	    time - machine->generation_began < GENERATION_TIME ||
	    g_hash_table_size(machine->emitted) < GENERATION_SIZE)
		return false;
	g_hash_table_unref(machine->emitted_before);
	machine->emitted_before = machine->emitted;
	machine->emitted = vp_emitted_tasks_new();
	machine->generation_rounds = 0;
	return true;
}

bool vp_emitter_end_round(struct vp_emitter *e)
{
	bool forgot = false;
	GHashTableIter each;
	g_hash_table_iter_init(&each, e->guests);
	for (void *machines; g_hash_table_iter_next(&each, NULL, &machines);) {
		VP_EACH(struct vp_machine, machine, ((struct machines *)machines)->list) {
			/* If a removal were written any sooner, its time would make perf deliver
			 * too much at the end of the next round. */
			vp_emit_kernel_changes(machine, e->setup.rounds->newest);
			forgot |= begin_generation(machine, e->setup.rounds->newest);
		}
	}
	return forgot;
}

static void free_ids(struct vp_emitter *e, const struct vp_machine *machine)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, machine->ids);
	for (void *entry; e->layout->free_id && g_hash_table_iter_next(&each, &entry, NULL);)
		e->layout->free_id(e, (unsigned)(((uint64_t *)entry)[0] >> 32),
				   ((uint64_t *)entry)[1]);
}

void vp_emitter_prune(struct vp_emitter *e)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, e->guests);
	for (void *machines; g_hash_table_iter_next(&each, NULL, &machines);) {
		GPtrArray *list = ((struct machines *)machines)->list;
		for (guint i = list->len; i--;) {
			const struct vp_machine *machine = list->pdata[i];
			if (!machine->boot_id ||
			    vp_guest_holds_boot(machine->guest, machine->boot_id))
				continue;
			free_ids(e, machine);
			g_ptr_array_remove_index(list, i);
		}
	}
}
