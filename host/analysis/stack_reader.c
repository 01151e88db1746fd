/* A profile has tens of millions of frames and few different ones. So two tables keep what the
 * resolver said, of threads and of addresses, for as long as it said that it holds. */
#include "host/analysis/stack_reader.h"

#include "host/resolve/resolver.h"

#define THREAD_BITS 12
#define ADDRESS_BITS 17 /* of pairs, the newer first */
#define ADDRESS_BITS_OF_WINDOW 10
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

#define RECORD_AUXTRACE_INFO 70
#define LAST_KNOWN_OF_KERNEL 21
#define LAST_KNOWN_OF_TOOL 86
/* A flag of perf_event_attr that is newer than the kernel headers that this builds with. */
#define ATTR_FLAGS_AT 40
#define DEFERS_CALLCHAIN (1ULL << 38)

struct thread {
	uint64_t pid_and_tid;
	struct vp_replayed_machine *machine; /* NULL in an empty entry */
	uint64_t version;
	struct vp_span times;
	bool is_selected;
	struct vp_stack_groups groups;

	/* Where the model has its maps. */
	const struct vp_guest *guest;
	uint32_t tid;
	uint64_t process_id; /* 0 if it has none */
};

struct address {
	uint64_t ip;
	uint64_t process_id, version; /* the process is 0 for the kernel */
	struct vp_span times;
	const struct vp_tree_frame *frame;
};

struct stack_reader {
	const struct vp_selection *selection;
	struct vp_stack_builder *builder;
	const struct vp_reader *reader;
	struct vp_header *header;
	struct vp_replay *replay;
	struct vp_resolver *resolver;
	uint64_t records;

	struct thread *threads;
	struct address *addresses;
	unsigned address_bits;
	GHashTable *demangled;
	GHashTable *counts; /* the last value that was read, by id */
	const struct vp_tree_frame *frames[VP_MAX_STACK_DEPTH];
};

static void clear_stack_reader(struct stack_reader *s)
{
	g_hash_table_unref(s->counts);
	g_hash_table_unref(s->demangled);
	g_free(s->addresses);
	g_free(s->threads);
	vp_resolver_free(s->resolver);
}

static const struct vp_task *task_of(struct thread *t, uint32_t tid, uint64_t time)
{
	t->tid = tid;
	return vp_tasks_find(vp_boot_tasks(vp_guest_last_boot(t->guest)), tid, time, &t->times);
}

static void look_up_thread(struct stack_reader *s, uint32_t machine_pid,
			   const struct vp_origin *origin, uint64_t time, struct thread *t)
{
	t->machine = vp_replay_machine(s->replay, machine_pid);
	t->version = t->machine->tasks_version;
	t->times = VP_ALWAYS;
	t->guest = t->machine->guest;
	const struct vp_task *task = task_of(t, origin->tid, time);
	/* As in perf, a thread without a name goes by its number. */
	char number[16];
	g_snprintf(number, sizeof(number), ":%d", (int)origin->tid);
	const char *comm = task && task->name[0]			? task->name
			   : machine_pid && origin->tid == VP_PID_LIMIT ? VP_UNKNOWN_TASK
									: number;
	t->is_selected = vp_stack_builder_groups_at(s->builder, machine_pid, origin->tid,
						    origin->time, comm, &t->groups);
	if (!origin->pid || origin->pid >= VP_PID_LIMIT) {
		t->guest = t->machine->pidless;
		task = task_of(t, VP_PIDLESS_TID, time);
	} else if (!task || task->process->pid != origin->pid) {
		task = task_of(t, origin->pid, time);
	}
	t->process_id = task ? task->process->id : 0;
}

static const struct thread *thread_of(struct stack_reader *s, uint32_t machine_pid,
				      const struct vp_origin *origin, uint64_t time)
{
	uint64_t key = origin->pid | (uint64_t)origin->tid << 32;
	struct thread *t = &s->threads[(key + machine_pid) * GOLDEN_RATIO >> (64 - THREAD_BITS)];
	if (!t->machine || t->pid_and_tid != key || t->machine->pid != machine_pid ||
	    t->version != t->machine->tasks_version || !vp_span_has(t->times, time)) {
		t->pid_and_tid = key;
		look_up_thread(s, machine_pid, origin, time, t);
	}
	return t;
}

static void look_up_address(struct stack_reader *s, const struct thread *t, uint64_t time,
			    bool in_kernel, struct address *a)
{
	const struct vp_guest *guest = in_kernel ? t->machine->guest : t->guest;
	struct vp_location l;
	vp_resolve_frame(s->resolver, guest, t->tid, time, a->ip, in_kernel, &l);
	if (l.is_mapped && l.map.dso && !l.symtab && vp_replay_load(s->replay, l.map.dso))
		vp_resolve_frame(s->resolver, guest, t->tid, time, a->ip, in_kernel, &l);
	const char *file = l.region		      ? vp_replay_region_file(t->machine, l.region)
			   : l.is_mapped && l.map.dso ? l.map.dso->path
						      : NULL;
	a->frame = vp_stack_builder_frame(s->builder, t->machine->pid, in_kernel,
					  vp_shown_function(&l, s->demangled), file);
	a->times = in_kernel ? l.valid.code_times : l.valid.task_times;
	/* Kernel code may come to an address that has none, and the answer does not say when. */
	uint64_t changed = t->machine->kernel_changed_at;
	if (in_kernel && !l.region)
		a->times = (struct vp_span){ MIN(time, changed),
					     time < changed ? time + 1 : VP_FOREVER };
}

static inline const struct vp_tree_frame *frame_at(struct stack_reader *s, const struct thread *t,
						   uint64_t time, uint64_t ip, bool in_kernel)
{
	uint64_t process_id = in_kernel ? 0 : t->process_id;
	uint64_t version = in_kernel ? t->machine->kernel_version : t->version;
	/* Guests without KASLR have their kernels at the same addresses. */
	uint64_t key = ip ^ (process_id + t->machine->pid) << 32;
	struct address *pair = &s->addresses[2 * (key * GOLDEN_RATIO >> (64 - s->address_bits))];
	for (const struct address *a = pair; a < pair + 2; a++)
		if (a->ip == ip && a->process_id == process_id && a->version == version &&
		    vp_span_has(a->times, time))
			return a->frame;
	pair[1] = pair[0];
	*pair = (struct address){ .ip = ip, .process_id = process_id, .version = version };
	look_up_address(s, t, time, in_kernel, pair);
	return pair->frame;
}

static const struct vp_tree_frame *unknown_frame(struct stack_reader *s, const struct thread *t,
						 uint64_t ip)
{
	return vp_stack_builder_frame(s->builder, t->machine->pid, ip >> 63, NULL, NULL);
}

/* Returns the depth. As in perf, a chain with a marker that means nothing here has no frames. */
static size_t name_chain(struct stack_reader *s, const struct thread *t, uint64_t time,
			 struct vp_cursor chain)
{
	size_t depth = 0;
	uint64_t context = PERF_CONTEXT_USER;
	for (size_t at = 8; at < chain.left && depth < VP_MAX_STACK_DEPTH; at += 8) {
		uint64_t ip = vp_load64(chain.at + at);
		if (ip < PERF_CONTEXT_MAX)
			s->frames[depth++] =
				context == PERF_CONTEXT_HV
					? unknown_frame(s, t, ip)
					: frame_at(s, t, time, ip, context == PERF_CONTEXT_KERNEL);
		else if (ip == PERF_CONTEXT_KERNEL || ip == PERF_CONTEXT_USER ||
			 ip == PERF_CONTEXT_HV)
			context = ip;
		else
			return 0;
	}
	return depth;
}

static const struct vp_tree_frame *name_ip(struct stack_reader *s, const struct thread *t,
					   uint64_t time, uint64_t ip, unsigned cpumode)
{
	if (cpumode == PERF_RECORD_MISC_KERNEL || cpumode == PERF_RECORD_MISC_GUEST_KERNEL)
		return frame_at(s, t, time, ip, true);
	if (cpumode == PERF_RECORD_MISC_USER || cpumode == PERF_RECORD_MISC_GUEST_USER)
		return frame_at(s, t, time, ip, false);
	return unknown_frame(s, t, ip);
}

/* With :S a sample holds the value of each counter of its group. As in perf, it stands for one
 * sample of each that has grown, with that growth as its period. Returns false for other samples.
 */
static bool add_for_each_counter(struct stack_reader *s, const struct vp_evsel *event,
				 const struct vp_record *record, struct vp_stack_sample *sample)
{
	uint64_t index = 0;
	for (uint64_t id, value; vp_sample_count_at(event, record, index, &id, &value); index++) {
		const struct vp_id_owner *owner = g_hash_table_lookup(s->header->owners, &id);
		if (!owner)
			continue;
		uint64_t *before = g_hash_table_lookup(s->counts, owner);
		if (!before) {
			before = g_new0(uint64_t, 1);
			g_hash_table_insert(s->counts, g_memdup2(&id, sizeof(id)), before);
		}
		sample->event = owner->event->index;
		sample->period = vp_sub_sat(value, *before);
		*before = MAX(*before, value);
		if (sample->period && sample->depth)
			vp_stack_builder_add(s->builder, sample);
	}
	return index;
}

static int on_sample(struct stack_reader *s, const struct vp_record *record, struct vp_error *err)
{
	const struct vp_id_owner *owner = vp_header_owner(s->header, record);
	const struct vp_evsel *event = owner->event;
	struct vp_sample_parts parts = { 0 };
	if (event->attr.sample_type & PERF_SAMPLE_CALLCHAIN
		    ? !vp_sample_split(event, record, &parts)
		    : record->size < event->at.end)
		return vp_reader_damaged(s->reader, record, err);
	struct vp_origin origin = vp_sample_origin(event, record->data);
	if (!event->at.tid)
		origin.pid = origin.tid = UINT32_MAX;
	uint32_t machine_pid = vp_record_is_guest(record) ? owner->machine_pid : 0;
	struct vp_stack_sample sample = {
		.event = event->index,
		.time = origin.time,
		.period = event->at.period ? vp_load64(record->data + event->at.period)
					   : event->attr.sample_period,
		.machine_pid = machine_pid,
		.host_tid = !machine_pid		? origin.tid
			    : owner->tid < VP_PID_LIMIT ? owner->tid
							: 0,
		.frames = s->frames,
	};
	uint64_t time = vp_replay_time(s->replay, origin.time, s->records);
	const struct thread *t = vp_selection_has_time(s->selection, origin.time)
					 ? thread_of(s, machine_pid, &origin, time)
					 : NULL;
	/* A sample that is not selected keeps a depth of 0, and only moves its group's counters. */
	if (t && t->is_selected) {
		sample.groups = t->groups;
		sample.depth = name_chain(
			s, t, time,
			vp_cursor_over(record->data + parts.chain, parts.raw - parts.chain));
		if (!sample.depth)
			s->frames[sample.depth++] =
				name_ip(s, t, time,
					event->at.ip ? vp_load64(record->data + event->at.ip) : 0,
					vp_record_cpumode(record));
	}
	bool is_group = event->attr.sample_type & PERF_SAMPLE_READ &&
			add_for_each_counter(s, event, record, &sample);
	if (!is_group && sample.depth)
		vp_stack_builder_add(s->builder, &sample);
	return 0;
}

static bool event_needs_perf(const struct vp_evsel *event)
{
	const struct perf_event_attr *attr = &event->attr;
	return attr->sample_type & PERF_SAMPLE_CALLCHAIN &&
	       (attr->sample_type & PERF_SAMPLE_STACK_USER ||
		(attr->sample_type & PERF_SAMPLE_BRANCH_STACK &&
		 attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK) ||
		vp_load64((const uint8_t *)attr + ATTR_FLAGS_AT) & DEFERS_CALLCHAIN);
}

static bool record_needs_perf(uint32_t type)
{
	return type == RECORD_AUXTRACE_INFO || type > LAST_KNOWN_OF_TOOL ||
	       (type > LAST_KNOWN_OF_KERNEL && type < VP_RECORD_FIRST_OF_TOOL);
}

static int read_samples(struct stack_reader *s, struct vp_reader *reader, struct vp_error *err)
{
	const struct vp_reader_info *info = vp_reader_info(s->reader);
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_next(reader, &batch, err));
		if (!batch.left)
			return 0;
		for (struct vp_record record; vp_batch_next(&batch, &record);) {
			s->records++;
			if (record.type == PERF_RECORD_SAMPLE)
				VP_TRY(on_sample(s, &record, err));
			else if (record.type == VP_RECORD_FINISHED_ROUND)
				VP_TRY(vp_replay_next_round(s->replay, err));
			else if (record_needs_perf(record.type))
				return VP_NEEDS_PERF;
		}
		vp_progress(NULL, "naming stacks", vp_reader_progress(s->reader), info->size,
			    VP_UNIT_BYTES);
	}
}

static struct stack_reader start(const struct vp_reader *reader, struct vp_replay *replay,
				 const struct vp_selection *selection,
				 struct vp_stack_builder *builder, unsigned address_bits)
{
	return (struct stack_reader){
		.selection = selection,
		.builder = builder,
		.reader = reader,
		.header = vp_reader_header(reader),
		.replay = replay,
		.resolver = vp_resolver_new(vp_replay_model(replay),
					    &(struct vp_resolver_options){ .no_cache = false }),
		.threads = g_new0(struct thread, 1 << THREAD_BITS),
		.addresses = g_new0(struct address, 2UL << address_bits),
		.address_bits = address_bits,
		.demangled = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.counts = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free),
	};
}

void vp_stack_reader_name_host(const struct vp_reader *reader, struct vp_replay *replay,
			       struct vp_cursor records, const struct vp_selection *selection,
			       struct vp_stack_builder *builder)
{
	struct stack_reader s = start(reader, replay, selection, builder, ADDRESS_BITS_OF_WINDOW);
	struct vp_error damaged;
	for (struct vp_record record; vp_batch_next(&records, &record);)
		if (record.type == PERF_RECORD_SAMPLE && !vp_record_is_guest(&record))
			on_sample(&s, &record, &damaged);
	clear_stack_reader(&s);
}

int vp_stack_reader_run(const struct vp_reader *profile, const struct vp_selection *selection,
			struct vp_stack_builder *builder, struct vp_error *err)
{
	if (vp_reader_header(profile)->features[VP_FEATURE_AUXTRACE])
		return VP_NEEDS_PERF;
	VP_EACH(const struct vp_evsel, event, vp_reader_header(profile)->events)
		if (event_needs_perf(event))
			return VP_NEEDS_PERF;
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_AUTO(vp_replay_freep) struct vp_replay *replay = NULL;
	VP_TRY(vp_reader_reopen(profile, &reader, err));
	VP_TRY(vp_replay_open(profile, &replay, err));
	struct stack_reader s = start(reader, replay, selection, builder, ADDRESS_BITS);
	int r = read_samples(&s, reader, err);
	clear_stack_reader(&s);
	vp_progress_done(NULL);
	return r;
}
