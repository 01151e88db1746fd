#include "host/events/stream.h"

#include "host/events/namer.h"
#include "host/events/queue.h"

/* A recording without rounds would otherwise wait in memory as a whole. */
#define MAX_ROUND_BYTES_IF_NONE_SEEN (32U << 20)
/* A round can hold all of perf's rings, and those are large on a large host or with -m. */
#define MAX_ROUND_BYTES (512U << 20)
#define PRUNING_INTERVAL (5 * VP_SECOND)
/* Marks the steps of each record. Inlined, they keep small structs in registers. A struct that is
 * built in memory and then copied stalls the CPU, and that was a fifth of the stream's time. */
#define HOT inline __attribute__((always_inline))

/* What all samples of one evsel have in common. */
struct evsel_traits {
	enum vp_event_kind kind;
	enum vp_kvm_event tracepoint;
	bool samples_cpu, is_clock, is_guest_stack, follows_own_exit;
	uint64_t ns; /* of a clock whose samples have no period */
};

/* What is worked out when a record comes, since it depends on the records before it. In the queue,
 * the record follows. */
struct pending {
	const struct vp_evsel *evsel;
	uint64_t period;
	uint64_t model_time;
	uint32_t machine_pid, vcpu_tid;
	uint16_t chain_at, raw_at, raw_end;
	uint8_t kind;
};

struct audience {
	GArray *consumers;
	unsigned kinds;
};

struct vp_event_stream {
	struct vp_namer *namer;
	struct vp_event_stream_setup setup;
	struct vp_reader *reader;
	struct vp_header *header;
	struct vp_kvm_trace *trace; /* may be NULL */
	struct vp_recorded recorded;
	GArray *traits; /* by the index of the evsel */

	struct audience immediate, delayed;
	unsigned needs;
	struct vp_queue *queue;
	struct vp_rounds rounds;
	bool has_times, has_rounds;
	uint64_t records;
	/* Events up to this time have been delivered. As in perf, a record that comes too late
	 * counts as if it had this time. */
	uint64_t floor;
	uint64_t bytes_in_round, newest_at_overflow;
	uint64_t pruned_before;

	struct vp_gaps *gaps;
	struct vp_replay *replay;
	struct vp_thread_table *threads; /* NULL if the host is ignored */
	GHashTable *counts;		 /* with :S, the last value that was read, by id */
	GPtrArray *vms;
	GHashTable *vms_by_pid;
	uint64_t *vm_bits; /* a bit for each of their pids */
};

static void free_vm(void *vm)
{
	g_free(((struct vp_recorded_vm *)vm)->name);
	g_free(vm);
}

struct vp_event_stream *vp_event_stream_new(struct vp_reader *reader,
					    const struct vp_event_stream_setup *setup)
{
	struct vp_header *header = vp_reader_header(reader);
	const struct vp_evsel *first = header->events->pdata[0];
	struct vp_event_stream *s = g_new(struct vp_event_stream, 1);
	*s = (struct vp_event_stream){
		.setup = setup ? *setup : (struct vp_event_stream_setup){ .is_live = false },
		.reader = reader,
		.header = header,
		.trace = vp_kvm_trace_new(header),
		.traits = g_array_new(FALSE, FALSE, sizeof(struct evsel_traits)),
		.immediate.consumers = g_array_new(FALSE, FALSE, sizeof(struct vp_event_consumer)),
		.delayed.consumers = g_array_new(FALSE, FALSE, sizeof(struct vp_event_consumer)),
		.queue = vp_queue_new(),
		.has_times = first->at.time && first->attr.sample_id_all,
		.gaps = vp_gaps_new(),
		.replay = vp_replay_new(reader),
		.counts = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free),
		.vms = g_ptr_array_new_with_free_func(free_vm),
		.vms_by_pid = g_hash_table_new(NULL, NULL),
		.vm_bits = g_new0(uint64_t, VP_PID_LIMIT / 64),
	};
	s->recorded = vp_recorded_of(header, s->trace);
	s->namer = vp_namer_new(s->replay, &s->setup.guests);
	s->threads = s->setup.ignores_host ? NULL : vp_replay_threads(s->replay);
	if (s->setup.keeps_state)
		vp_replay_follow_code(s->replay);
	return s;
}

void vp_event_stream_free(struct vp_event_stream *s)
{
	if (!s)
		return;
	vp_namer_free(s->namer);
	vp_replay_free(s->replay);
	vp_queue_free(s->queue);
	vp_gaps_free(s->gaps);
	vp_kvm_trace_free(s->trace);
	g_array_unref(s->traits);
	g_array_unref(s->immediate.consumers);
	g_array_unref(s->delayed.consumers);
	g_hash_table_unref(s->counts);
	g_hash_table_unref(s->vms_by_pid);
	g_ptr_array_unref(s->vms);
	g_free(s->vm_bits);
	g_free(s);
}

void vp_event_stream_subscribe(struct vp_event_stream *s, const struct vp_event_consumer *consumer)
{
	struct audience *audience =
		consumer->needs & VP_NEEDS_NO_DELAY ? &s->immediate : &s->delayed;
	g_array_append_vals(audience->consumers, consumer, 1);
	audience->kinds |= consumer->kinds;
	s->needs |= consumer->needs;
	if (consumer->needs & VP_NEEDS_FRAMES)
		vp_replay_follow_code(s->replay);
}

static struct evsel_traits work_out_traits(const struct vp_event_stream *s,
					   const struct vp_evsel *evsel)
{
	const struct perf_event_attr *attr = &evsel->attr;
	enum vp_kvm_event tracepoint = s->trace ? vp_kvm_trace_kind(s->trace, evsel) : VP_KVM_OTHER;
	struct evsel_traits traits = {
		.kind = tracepoint == VP_KVM_OTHER    ? VP_EVENT_SAMPLE
			: tracepoint == VP_KVM_EXIT   ? VP_EVENT_EXIT
			: tracepoint == VP_KVM_ENTRY  ? VP_EVENT_ENTRY
			: tracepoint == VP_KVM_WAKEUP ? VP_EVENT_WAKEUP
						      : VP_EVENT_CAUSE,
		.tracepoint = tracepoint,
		.samples_cpu = vp_evsel_samples_cpu(evsel),
		.is_clock = vp_evsel_is_clock(evsel),
		.is_guest_stack = !g_strcmp0(evsel->name, VP_STACKS_EVENT),
		.ns = attr->freq && attr->sample_freq ? VP_SECOND / attr->sample_freq
						      : attr->sample_period,
	};
	/* A timer's interrupt is taken after the exit that it causes, and so is that of arm64's
	 * PMU. An NMI is handled before the exit is traced. */
	traits.follows_own_exit = traits.samples_cpu && !traits.is_guest_stack &&
				  s->recorded.has_exit_events &&
				  !vp_kvm_trace_samples_by_nmi(s->trace, evsel);
	return traits;
}

/* A pipe can add events at any time. */
static inline const struct evsel_traits *traits_of(struct vp_event_stream *s,
						   const struct vp_evsel *evsel)
{
	while (evsel->index >= s->traits->len) {
		struct evsel_traits traits =
			work_out_traits(s, s->header->events->pdata[s->traits->len]);
		g_array_append_val(s->traits, traits);
	}
	return &g_array_index(s->traits, struct evsel_traits, evsel->index);
}

static bool is_vm(const struct vp_event_stream *s, uint32_t pid)
{
	return pid < VP_PID_LIMIT && s->vm_bits[pid / 64] >> pid % 64 & 1;
}

static struct vp_recorded_vm *vm_of(struct vp_event_stream *s, uint32_t pid)
{
	struct vp_recorded_vm *vm = g_hash_table_lookup(s->vms_by_pid, GUINT_TO_POINTER(pid));
	if (vm)
		return vm;
	vm = g_new0(struct vp_recorded_vm, 1);
	vm->pid = pid;
	g_ptr_array_add(s->vms, vm);
	g_hash_table_insert(s->vms_by_pid, GUINT_TO_POINTER(pid), vm);
	if (pid && pid < VP_PID_LIMIT)
		s->vm_bits[pid / 64] |= 1ULL << pid % 64;
	return vm;
}

static bool has_fields(enum vp_event_kind kind)
{
	return kind == VP_EVENT_EXIT || kind == VP_EVENT_CAUSE || kind == VP_EVENT_WAKEUP;
}

static void decode_tracepoint(struct vp_event_stream *s, const struct pending *p,
			      enum vp_kvm_event tracepoint, struct vp_event *e)
{
	struct vp_cursor raw = vp_cursor_over(e->record.data + p->raw_at, p->raw_end - p->raw_at);
	vp_cursor_le32(&raw);
	struct vp_kvm_fields fields = vp_kvm_trace_fields(s->trace, e->evsel, raw);
	if (e->kind == VP_EVENT_EXIT) {
		e->exit.reason = vp_kvm_trace_exit(s->trace, raw, &e->exit.ip);
		e->exit.qualification = fields.number;
		e->exit.by_profiler = vp_kvm_trace_is_profiler_exit(s->trace, raw);
	} else if (e->kind == VP_EVENT_WAKEUP) {
		e->wakeup.tid = (uint32_t)fields.number;
		e->wakeup.cpu = fields.cpu;
	} else {
		e->cause.tracepoint = tracepoint;
		e->cause.fields = fields;
	}
}

/* A member of a group has no record of its own, so its leader's evsel says where the fields are. */
static inline const struct vp_evsel *layout_of(struct vp_event_stream *s, const struct vp_event *e)
{
	return e->kind == VP_EVENT_GROUP_MEMBER ? vp_header_owner(s->header, &e->record)->event
						: e->evsel;
}

static HOT void decode_sample(struct vp_event_stream *s, const struct pending *p,
			      struct vp_event *e)
{
	const struct vp_evsel *layout = layout_of(s, e);
	const struct evsel_traits *traits = traits_of(s, e->evsel);
	const uint8_t *data = e->record.data;
	struct vp_origin origin = vp_sample_origin(layout, data);
	unsigned cpumode = vp_record_cpumode(&e->record);
	e->time = origin.time;
	e->cpu = origin.cpu;
	e->ip = layout->at.ip ? vp_load64(data + layout->at.ip) : 0;
	e->period = p->period;
	/* Only a clock's samples stand for time. For a counter the kernel aims at so many samples
	 * in each second of wall time, and shortens the period while the CPU idles. */
	if (traits->is_clock && e->kind == VP_EVENT_SAMPLE)
		e->ns = layout->at.period ? vp_load64(data + layout->at.period) : traits->ns;
	e->in_guest = vp_record_is_guest(&e->record);
	e->in_kernel =
		cpumode == PERF_RECORD_MISC_KERNEL || cpumode == PERF_RECORD_MISC_GUEST_KERNEL;
	e->samples_cpu = traits->samples_cpu;
	e->is_guest_stack = traits->is_guest_stack;
	e->follows_own_exit = traits->follows_own_exit && e->in_guest;
	e->chain.at = data + p->chain_at;
	e->chain.left = (size_t)(p->raw_at - p->chain_at);
	if (!layout->at.tid && (!e->in_guest || p->machine_pid))
		origin.pid = origin.tid = VP_NO_TID;
	e->pid = origin.pid;
	e->tid = origin.tid;
	if (p->machine_pid) {
		e->machine_pid = p->machine_pid;
		e->guest_pid = origin.pid;
		e->guest_tid = origin.tid;
		e->pid = vp_vmm_pid_of(p->machine_pid);
		e->tid = p->vcpu_tid < VP_PID_LIMIT ? p->vcpu_tid : 0;
	} else if (e->in_guest && layout->at.ip) {
		/* Some hosts record the mode of an earlier moment, so the address decides. */
		e->in_kernel = e->ip >> 63;
	}
	if ((e->in_guest || e->kind == VP_EVENT_EXIT || e->kind == VP_EVENT_ENTRY) &&
	    !is_vm(s, e->pid))
		vm_of(s, e->pid);
	if (e->in_guest || VP_EVENTS(e->kind) & VP_EVENTS_OF_KVM)
		e->vm_pid = e->pid;
	if (has_fields(e->kind) && s->needs & VP_NEEDS_FIELDS)
		decode_tracepoint(s, p, traits->tracepoint, e);
}

static void decode_other(struct vp_event *e)
{
	struct vp_origin origin = vp_trailer_origin(e->evsel, &e->record);
	struct vp_cursor body = vp_record_body(&e->record);
	e->time = origin.time;
	e->cpu = origin.cpu;
	e->pid = origin.pid;
	e->tid = origin.tid;
	if (e->kind == VP_EVENT_LOST) {
		vp_cursor_le64(&body);
		e->lost = vp_cursor_le64(&body);
		return;
	}
	vp_cursor_le32(&body);
	e->context_switch.other_tid =
		e->record.type == PERF_RECORD_SWITCH_CPU_WIDE ? vp_cursor_le32(&body) : VP_NO_TID;
	e->context_switch.is_preempted = e->record.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
}

static inline void decode(struct vp_event_stream *s, const struct pending *p, const uint8_t *record,
			  struct vp_event *e)
{
	static const struct vp_event empty;
	/* A copy takes a few vector moves, where compilers clear a struct with a slow loop. */
	memcpy(e, &empty, sizeof(*e));
	e->kind = p->kind;
	e->evsel = p->evsel;
	e->model_time = p->model_time;
	e->stream = s;
	e->record = vp_record_at(record);
	if (VP_EVENTS(e->kind) & VP_EVENTS_SAMPLED)
		decode_sample(s, p, e);
	else
		decode_other(e);
	if (is_vm(s, e->pid))
		e->vm_pid = e->pid;
}

static inline void find_thread(struct vp_event_stream *s, struct vp_event *e)
{
	if (s->threads && (e->tid || !e->machine_pid))
		e->thread = vp_thread_table_get(s->threads, e->pid, e->tid, e->time);
}

static inline int hand_to(const struct audience *audience, const struct vp_event *event,
			  struct vp_error *err)
{
	for (guint i = 0; i < audience->consumers->len; i++) {
		const struct vp_event_consumer *consumer =
			&g_array_index(audience->consumers, struct vp_event_consumer, i);
		if (consumer->kinds & VP_EVENTS(event->kind))
			VP_TRY(consumer->take(event, consumer->context, err));
	}
	return 0;
}

int vp_event_stream_flush(struct vp_event_stream *s, uint64_t up_to, struct vp_error *err)
{
	/* Without times the replay goes by the numbers of the records, and cannot be pruned. */
	vp_replay_apply(s->replay, s->has_times ? MIN(up_to, s->rounds.newest) : VP_FOREVER,
			s->has_times && !s->setup.is_live ? s->floor : 0);
	s->floor = MAX(s->floor, MIN(up_to, s->rounds.newest));
	vp_queue_release(s->queue, up_to, s->needs & VP_NEEDS_ORDER);
	for (const struct pending *p; (p = vp_queue_next(s->queue));) {
		struct vp_event e;
		decode(s, p, (const uint8_t *)(p + 1), &e);
		find_thread(s, &e);
		VP_TRY(hand_to(&s->delayed, &e, err));
	}
	return vp_event_stream_check(s, err);
}

/* Where a round has no end, its older half is delivered. */
static int flush_long_round(struct vp_event_stream *s, struct vp_error *err)
{
	uint64_t up_to = s->newest_at_overflow;
	s->newest_at_overflow = s->rounds.newest;
	s->bytes_in_round = 0;
	return vp_event_stream_flush(s, up_to, err);
}

static int hand_over_at_once(struct vp_event_stream *s, struct pending p, const uint8_t *record,
			     struct vp_error *err)
{
	struct vp_event event;
	decode(s, &p, record, &event);
	return hand_to(&s->immediate, &event, err);
}

static HOT int offer(struct vp_event_stream *s, const struct pending *p,
		     const struct vp_record *record, uint64_t time, struct vp_error *err)
{
	if (s->immediate.kinds & VP_EVENTS(p->kind))
		VP_TRY(hand_over_at_once(s, *p, record->data, err));
	if (!(s->delayed.kinds & VP_EVENTS(p->kind)))
		return 0;
	struct pending *copy = vp_queue_add(s->queue, time == VP_FOREVER ? s->floor : time,
					    sizeof(*p) + record->size);
	memcpy(copy + 1, record->data, record->size);
	*copy = *p;
	s->bytes_in_round += sizeof(*p) + record->size;
	return 0;
}

static uint64_t growth_of(struct vp_event_stream *s, uint64_t id, uint64_t value)
{
	uint64_t *before = g_hash_table_lookup(s->counts, &id);
	if (!before) {
		before = g_new0(uint64_t, 1);
		g_hash_table_insert(s->counts, g_memdup2(&id, sizeof(id)), before);
	}
	uint64_t growth = vp_sub_sat(value, *before);
	*before += growth;
	return growth;
}

/* With :S a sample holds the value of each counter of its group. As in perf, it stands for one
 * sample of each that has grown, with that growth as its period. */
static int offer_group(struct vp_event_stream *s, struct pending *leader,
		       const struct vp_record *record, uint64_t time, struct vp_error *err)
{
	for (uint64_t i = 0, id, value; vp_sample_count_at(leader->evsel, record, i, &id, &value);
	     i++) {
		const struct vp_id_owner *owner = g_hash_table_lookup(s->header->owners, &id);
		if (!owner)
			continue;
		struct pending member = *leader;
		member.kind = VP_EVENT_GROUP_MEMBER;
		member.evsel = owner->event;
		member.period = growth_of(s, id, value);
		if (member.evsel == leader->evsel)
			leader->period = member.period;
		else if (member.period)
			VP_TRY(offer(s, &member, record, time, err));
	}
	return 0;
}

static inline uint64_t model_time_of(const struct vp_event_stream *s, uint64_t time)
{
	return !s->has_times ? s->records : time == VP_FOREVER ? s->floor : MAX(time, s->floor);
}

/* Finds a sample's chain and raw data, if any consumer needs them. */
static HOT bool find_parts(const struct vp_event_stream *s, const struct vp_evsel *layout,
			   const struct vp_record *record, struct pending *p)
{
	struct vp_sample_parts parts;
	if (!(s->needs & VP_NEEDS_FIELDS && has_fields(p->kind)) &&
	    !(s->needs & VP_NEEDS_FRAMES && layout->attr.sample_type & PERF_SAMPLE_CALLCHAIN))
		return true;
	if (!vp_sample_split(layout, record, &parts))
		return false;
	p->chain_at = (uint16_t)parts.chain;
	p->raw_at = (uint16_t)parts.raw;
	p->raw_end = (uint16_t)parts.raw_end;
	return true;
}

static HOT int take_sample(struct vp_event_stream *s, const struct vp_record *record,
			   struct pending *p, struct vp_error *err)
{
	const struct vp_id_owner *owner = vp_header_owner(s->header, record);
	const struct vp_evsel *evsel = owner->event;
	if (record->size < evsel->at.end)
		return vp_reader_damaged(s->reader, record, err);
	const struct evsel_traits *traits = traits_of(s, evsel);
	uint64_t time = evsel->at.time ? vp_load64(record->data + evsel->at.time) : 0;
	*p = (struct pending){
		.evsel = evsel,
		.period = evsel->at.period ? vp_load64(record->data + evsel->at.period)
					   : evsel->attr.sample_period,
		.model_time = model_time_of(s, time),
		.machine_pid = vp_record_is_guest(record) ? owner->machine_pid : 0,
		.vcpu_tid = owner->tid,
		.kind = (uint8_t)traits->kind,
	};
	if (!find_parts(s, evsel, record, p))
		return vp_reader_damaged(s->reader, record, err);
	vp_rounds_see(&s->rounds, time);
	/* A stack that a guest sampled was in none of the host's rings. */
	if (!traits->is_guest_stack)
		vp_gaps_see(s->gaps, evsel, record);
	if (evsel->attr.sample_type & PERF_SAMPLE_READ)
		VP_TRY(offer_group(s, p, record, time, err));
	VP_TRY(offer(s, p, record, time, err));
	return 1;
}

static int replay_record(struct vp_event_stream *s, const struct vp_record *record,
			 uint32_t machine_pid, uint64_t time, struct vp_error *err)
{
	struct vp_recorded_vm *vm = machine_pid && record->type == PERF_RECORD_COMM
					    ? vm_of(s, vp_vmm_pid_of(machine_pid))
					    : NULL;
	if (!machine_pid && s->setup.ignores_host)
		return 0;
	s->bytes_in_round += record->size;
	return vp_replay_take(s->replay, record, machine_pid, model_time_of(s, time),
			      vm && !vm->name ? &vm->name : NULL, err);
}

static int take_other(struct vp_event_stream *s, const struct vp_record *record, struct pending *p,
		      struct vp_error *err)
{
	const struct vp_id_owner *owner = vp_header_owner(s->header, record);
	uint64_t time = vp_trailer_origin(owner->event, record).time;
	bool is_switch =
		record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE;
	vp_rounds_see(&s->rounds, time);
	if (owner->machine_pid)
		return replay_record(s, record, owner->machine_pid, time, err);
	vp_gaps_see(s->gaps, owner->event, record);
	vp_recorded_see(&s->recorded, s->header, s->trace, record);
	if (!is_switch && record->type != PERF_RECORD_LOST)
		return replay_record(s, record, 0, time, err);
	*p = (struct pending){
		.evsel = owner->event,
		.model_time = model_time_of(s, time),
		.kind = !is_switch				     ? VP_EVENT_LOST
			: record->misc & PERF_RECORD_MISC_SWITCH_OUT ? VP_EVENT_SWITCH_OUT
								     : VP_EVENT_SWITCH_IN,
	};
	VP_TRY(offer(s, p, record, time, err));
	return 1;
}

static int take_tool_record(struct vp_event_stream *s, const struct vp_record *record,
			    struct vp_error *err)
{
	vp_recorded_see(&s->recorded, s->header, s->trace, record);
	/* A pipe can name its events after it has described them. */
	if (record->type == VP_RECORD_EVENT_UPDATE)
		g_array_set_size(s->traits, 0);
	if (record->type != VP_RECORD_FINISHED_ROUND)
		return 0;
	s->has_rounds = true;
	s->bytes_in_round = 0;
	vp_rounds_finish(&s->rounds);
	return vp_event_stream_flush(s, s->rounds.delivered, err);
}

static HOT int take(struct vp_event_stream *s, const struct vp_record *record, struct pending *p,
		    struct vp_error *err)
{
	s->records++;
	if (s->bytes_in_round > (s->has_rounds ? MAX_ROUND_BYTES : MAX_ROUND_BYTES_IF_NONE_SEEN))
		VP_TRY(flush_long_round(s, err));
	if (record->type == PERF_RECORD_SAMPLE)
		return take_sample(s, record, p, err);
	return record->type < VP_RECORD_FIRST_OF_TOOL ? take_other(s, record, p, err)
						      : take_tool_record(s, record, err);
}

int vp_event_stream_take(struct vp_event_stream *s, const struct vp_record *record,
			 struct vp_event *event, struct vp_error *err)
{
	struct pending p = { 0 };
	int is_event = take(s, record, &p, err);
	if (is_event > 0 && event)
		decode(s, &p, record->data, event);
	return is_event;
}

int vp_event_stream_push(struct vp_event_stream *s, struct vp_cursor batch, struct vp_error *err)
{
	struct pending p;
	for (struct vp_record record; vp_batch_next(&batch, &record);)
		VP_TRY(take(s, &record, &p, err));
	return vp_event_stream_check(s, err);
}

static int read_to_end(struct vp_event_stream *s, const char *activity, struct vp_error *err)
{
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_next(s->reader, &batch, err));
		if (!batch.left)
			return vp_event_stream_flush(s, VP_FOREVER, err);
		VP_TRY(vp_event_stream_push(s, batch, err));
		if (activity)
			vp_progress(NULL, activity, vp_reader_progress(s->reader),
				    vp_reader_info(s->reader)->size, VP_UNIT_BYTES);
	}
}

int vp_event_stream_read(struct vp_event_stream *s, const char *activity, struct vp_error *err)
{
	int r = read_to_end(s, activity, err);
	if (activity)
		vp_progress_done(NULL);
	return r;
}

void vp_event_pack(const struct vp_event *event, struct vp_buffer *out)
{
	struct vp_event_stream *s = event->stream;
	struct pending p = { .evsel = event->evsel,
			     .period = event->period,
			     .model_time = event->model_time,
			     .machine_pid = event->machine_pid,
			     .vcpu_tid = event->tid,
			     .kind = (uint8_t)event->kind };
	if (VP_EVENTS(event->kind) & VP_EVENTS_SAMPLED)
		find_parts(s, layout_of(s, event), &event->record, &p);
	vp_buffer_put(out, &p, sizeof(p));
	vp_buffer_put(out, event->record.data, event->record.size);
}

void vp_event_unpack(struct vp_event_stream *s, struct vp_cursor *packed, struct vp_event *out)
{
	struct pending p;
	memcpy(&p, packed->at, sizeof(p));
	vp_cursor_bytes(packed, sizeof(p));
	decode(s, &p, packed->at, out);
	vp_cursor_bytes(packed, out->record.size);
	if (out->time >= s->pruned_before)
		find_thread(s, out);
}

void vp_event_stream_forget_guest(struct vp_event_stream *s, uint32_t pid)
{
	vp_namer_forget_guest(s->namer, pid);
}

static void forget_ended_vms(struct vp_event_stream *s)
{
	for (guint i = s->vms->len; i--;) {
		uint32_t pid = ((struct vp_recorded_vm *)s->vms->pdata[i])->pid;
		const struct vp_thread *leader = vp_thread_table_find(s->threads, pid, VP_FOREVER);
		if (leader && leader->pid == pid)
			continue;
		if (pid < VP_PID_LIMIT)
			s->vm_bits[pid / 64] &= ~(1ULL << pid % 64);
		vp_namer_forget_guest(s->namer, pid);
		g_hash_table_remove(s->vms_by_pid, GUINT_TO_POINTER(pid));
		g_ptr_array_remove_index(s->vms, i);
	}
}

void vp_event_stream_prune(struct vp_event_stream *s, uint64_t before)
{
	before = MIN(before, s->floor);
	if (before < s->pruned_before + PRUNING_INTERVAL)
		return;
	s->pruned_before = before;
	vp_replay_prune(s->replay, before);
	vp_namer_drop_frames(s->namer);
	vp_gaps_prune(s->gaps, before);
	if (s->threads)
		forget_ended_vms(s);
}

void vp_event_stream_put_state(const struct vp_event_stream *s, struct vp_buffer *out)
{
	vp_replay_put_state(s->replay, out);
}

const struct vp_header *vp_event_stream_header(const struct vp_event_stream *s)
{
	return s->header;
}

const struct vp_recorded *vp_event_stream_recorded(const struct vp_event_stream *s)
{
	return &s->recorded;
}

const struct vp_gaps *vp_event_stream_gaps(const struct vp_event_stream *s)
{
	return s->gaps;
}

struct vp_thread_table *vp_event_stream_threads(const struct vp_event_stream *s)
{
	return vp_replay_threads(s->replay);
}

const GPtrArray *vp_event_stream_vms(const struct vp_event_stream *s)
{
	return s->vms;
}

struct vp_rounds *vp_event_stream_rounds(struct vp_event_stream *s)
{
	return &s->rounds;
}

struct vp_namer *vp_event_stream_namer(const struct vp_event_stream *s)
{
	return s->namer;
}

int vp_event_stream_check(const struct vp_event_stream *s, struct vp_error *err)
{
	return vp_namer_check(s->namer, err);
}
