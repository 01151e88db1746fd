/* A recording has millions of samples, and nearly all of them repeat a task and a function that
 * perf already knows. So a sample takes one of three paths, each several times as costly as the
 * last:
 *
 *   In place  A guest's sample repeats an earlier one, or a host's needs nothing. vp_samples_pass()
 *             patches it in the reader's buffer, and it is written out with its neighbours.
 *   Repeated  The same holds, but the record changes its size or a consumer needs it, so it comes
 *             through the other calls. Its name is still not looked up.
 *   Named     The stream makes an event of it and finds its location, the emitter writes what perf
 *             lacks, and the resolver's cache marks this task and function as handled.
 *
 * The first two paths have no rules of their own: they only ask the resolver's cache whether the
 * third would give a known answer. A test compares the bytes of a profile with and without them. */
#include "host/inject/samples.h"

#define NEEDED_FIELDS (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define RECENT_IDS 8

/* This is the user_data of a vp_event_vcpu. */
struct vcpu_state {
	uint64_t pid_and_tid; /* as a sample stores them */
	struct vp_guest_stats *stats;
	struct vp_span settled; /* no consumer needs the host's samples of these times */

	/* These are the sample ids that were used last, which are all of one boot. */
	uint64_t boot_id;
	struct {
		const struct vp_evsel *evsel;
		uint64_t id;
	} ids[RECENT_IDS];
};

struct vp_samples {
	const struct vp_injection *injection;
	struct vp_event_stream *stream;
	struct vp_header *header;
	struct vp_rounds *rounds;
	struct vp_emitter *emitter;
	const struct vp_host_symbols *host;
	GHashTable *states; /* as a set */
	uint64_t earliest;
};

struct vp_samples *vp_samples_new(const struct vp_injection *injection, struct vp_emitter *emitter,
				  const struct vp_host_symbols *host)
{
	struct vp_samples *s = g_new(struct vp_samples, 1);
	*s = (struct vp_samples){
		.injection = injection,
		.stream = injection->stream,
		.header = vp_reader_header(injection->reader),
		.rounds = vp_event_stream_rounds(injection->stream),
		.emitter = emitter,
		.host = host,
		.states = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.earliest = VP_FOREVER,
	};
	return s;
}

void vp_samples_free(struct vp_samples *s)
{
	if (s)
		g_hash_table_unref(s->states);
	g_free(s);
}

uint64_t vp_samples_earliest(const struct vp_samples *s)
{
	return s->earliest;
}

/* A live stream can forget a thread and meet it again, so the states are found by their ids too. */
static struct vcpu_state *state_of(struct vp_samples *s, struct vp_event_vcpu *vcpu)
{
	if (vcpu->user_data)
		return vcpu->user_data;
	const struct vcpu_state fresh = { .pid_and_tid = vcpu->pid | (uint64_t)vcpu->tid << 32,
					  .stats = vp_stats_of(s->injection->stats, vcpu->guest) };
	vcpu->user_data = g_hash_table_lookup(s->states, &fresh);
	if (vcpu->user_data) {
		*(struct vcpu_state *)vcpu->user_data = fresh;
	} else {
		vcpu->user_data = g_memdup2(&fresh, sizeof(fresh));
		g_hash_table_add(s->states, vcpu->user_data);
	}
	return vcpu->user_data;
}

/* Counts a sample and gives its attribution, if it repeats one that has been handled. */
static inline __attribute__((always_inline)) bool repeat(const struct vp_event_vcpu *vcpu,
							 const struct vp_evsel *evsel,
							 uint64_t time, uint64_t ip,
							 struct vp_attribution *out)
{
	const struct vcpu_state *state = vcpu ? vcpu->user_data : NULL;
	size_t slot = evsel->index % RECENT_IDS;
	struct vp_repeat r;
	if (!state || state->ids[slot].evsel != evsel ||
	    !vp_resolve_repeat(vcpu->vcpu, time, ip, &r) || r.boot_id != state->boot_id)
		return false;
	++*r.counter;
	*out = (struct vp_attribution){ state->ids[slot].id, r.pid | (uint64_t)r.tid << 32,
					r.in_kernel };
	if (!r.has_task) {
		out->pid_and_tid = r.is_followed
					   ? VP_UNKNOWN_TASK_ID | (uint64_t)VP_UNKNOWN_TASK_ID << 32
					   : state->pid_and_tid;
		state->stats->kernel_without_task += r.in_kernel && r.is_followed;
	}
	return true;
}

static void remember_id(struct vcpu_state *state, const struct vp_sample *sample,
			const struct vp_location *l)
{
	uint64_t boot_id = l->boot ? vp_boot_info(l->boot)->id : 0;
	if (boot_id != state->boot_id)
		memset(state->ids, 0, sizeof(state->ids));
	state->boot_id = boot_id;
	state->ids[sample->evsel->index % RECENT_IDS].evsel = sample->evsel;
	state->ids[sample->evsel->index % RECENT_IDS].id = sample->origin.id;
}

/* Sends a sample to its guest's machine without names. The result is valid for no other address. */
static void take_out_of_boot(struct vp_location *l, enum vp_outcome if_named)
{
	*l = (struct vp_location){ .outcome =
					   vp_outcome_is_named(l->outcome) ? if_named : l->outcome,
				   .in_kernel = l->in_kernel };
}

/* The perf map of a live guest keeps growing, so an answer from it does not last. */
static bool can_repeat(const struct vp_samples *s, const struct vp_location *l)
{
	bool is_in_jit = l->is_mapped && l->map.dso && l->map.dso->kind == VP_FILE_JIT;
	return l->valid.end && !(s->injection->live && is_in_jit);
}

static void count(struct vp_samples *s, struct vp_event_vcpu *vcpu, const struct vp_sample *sample,
		  uint64_t ip, const struct vp_location *l)
{
	struct vcpu_state *state = state_of(s, vcpu);
	struct vp_guest_stats *stats = state->stats;
	/* A tracepoint that fires just after an exit can bear the guest's address. perf shows it
	 * there, but it stands for no CPU time. */
	if (!vp_evsel_samples_cpu(sample->evsel)) {
		stats->other_events++;
		return;
	}
	uint64_t *counters = vp_stats_counters(stats, l);
	counters[l->outcome]++;
	stats->kernel_without_task += l->in_kernel && !l->task && l->is_followed;
	stats->lost_call_chains |= !!(sample->evsel->attr.sample_type & PERF_SAMPLE_CALLCHAIN);
	bool wants_text = vp_guest_info(vcpu->guest)->text.is_wanted;
	if (wants_text)
		stats->text_gaps |= vp_emitter_text_gap(s->emitter, l, ip);
	if (!can_repeat(s, l))
		return;
	remember_id(state, sample, l);
	bool whole = l->region && !wants_text && vp_emitter_maps_whole(s->emitter, l->region);
	vp_vcpu_set_handled(vcpu->vcpu, sample->origin.time, ip, l, whole, counters);
}

static int attribute(struct vp_samples *s, const struct vp_event *event, struct vp_attribution *out,
		     struct vp_error *err)
{
	uint64_t ip = vp_event_guest_address(event);
	struct vp_location l;
	struct vp_event_vcpu *vcpu = vp_event_locate(event, &l);
	VP_TRY(vp_event_stream_check(s->stream, err));
	/* perf would apply the map of a later copy of a JIT's file to this earlier sample too. */
	if (s->injection->live && l.outdated)
		take_out_of_boot(&l, VP_UNNAMED_OUTDATED);
	if (l.boot && l.in_kernel && !l.function)
		vp_guest_check_note_unnamed(s->injection->check, vcpu->pid, l.boot, ip,
					    event->time);
	if (!vp_emitter_can_show(s->emitter, vcpu->guest, &l, ip))
		take_out_of_boot(&l, VP_UNNAMED_NO_BOOT);

	struct vp_sample sample = {
		.evsel = s->header->events->pdata[event->evsel->index],
		.guest = vcpu->guest,
		.vcpu_tid = vcpu->tid,
		.vcpu_index = vcpu->index,
		.origin = { .time = event->time,
			    .pid = event->pid,
			    .tid = event->tid,
			    .cpu = event->cpu },
	};
	VP_TRY(vp_emit_task(s->emitter, &sample, &l, err));
	VP_TRY(vp_emit_code(s->emitter, &sample, &l, err));
	count(s, vcpu, &sample, ip, &l);
	*out = (struct vp_attribution){ sample.origin.id,
					sample.origin.pid | (uint64_t)sample.origin.tid << 32,
					l.in_kernel };
	return 0;
}

static struct vp_origin note_time(struct vp_samples *s, const struct vp_evsel *evsel,
				  const struct vp_record *sample)
{
	struct vp_origin origin = vp_sample_origin(evsel, sample->data);
	vp_rounds_see(s->rounds, origin.time);
	s->earliest = MIN(s->earliest, origin.time);
	return origin;
}

int vp_samples_attribute(struct vp_samples *s, const struct vp_evsel *evsel,
			 const struct vp_record *sample, struct vp_attribution *out,
			 struct vp_error *err)
{
	struct vp_origin origin = note_time(s, evsel, sample);
	const struct vp_event_vcpu *vcpu =
		vp_event_stream_recent_vcpu(s->stream, origin.pid, origin.tid);
	bool repeats = evsel->at.ip && repeat(vcpu, evsel, origin.time,
					      vp_load64(sample->data + evsel->at.ip), out);
	if (repeats && !s->injection->needs_every_sample)
		return 0;
	struct vp_event event;
	VP_TRY(vp_event_stream_take(s->stream, sample, repeats ? NULL : &event, err));
	return repeats ? 0 : attribute(s, &event, out, err);
}

/* Returns whether the consumers need a host's sample on that thread, which may be NULL. */
static inline bool is_unsettled(const struct vp_event_vcpu *vcpu, uint64_t time)
{
	const struct vcpu_state *state = vcpu ? vcpu->user_data : NULL;
	return state && !vp_span_has(state->settled, time);
}

int vp_samples_note(struct vp_samples *s, const struct vp_evsel *evsel,
		    const struct vp_record *sample, struct vp_error *err)
{
	const struct vp_injection *injection = s->injection;
	struct vp_origin origin = note_time(s, evsel, sample);
	bool is_hosts = !vp_record_is_guest(sample);
	if (s->host && is_hosts)
		vp_host_symbols_see(s->host, evsel, sample);
	if (!injection->needs_every_sample) {
		const struct vp_event_vcpu *vcpu =
			vp_event_stream_recent_vcpu(s->stream, origin.pid, origin.tid);
		if (!is_hosts || !injection->settled_by || !is_unsettled(vcpu, origin.time) ||
		    !vp_evsel_samples_cpu(evsel))
			return 0;
		struct vcpu_state *state = vcpu->user_data;
		state->settled = injection->settled_by(vcpu, origin.time);
	}
	VP_TRY(vp_event_stream_take(s->stream, sample, NULL, err));
	return 0;
}

/* Takes samples for as long as they bear the id of the first, and returns where it stopped. All
 * that it reads for each sample is in locals, which no store into a sample can alias. */
static uint8_t *pass_samples_of(struct vp_samples *s, const struct vp_id_owner *owner,
				unsigned id_at, uint8_t *at, const uint8_t *end)
{
	const struct vp_evsel *evsel = owner->event;
	const struct vp_host_symbols *host = s->host;
	const struct vp_sample_offsets fields = evsel->at;
	const uint64_t id = owner->id;
	const bool has_consumer = s->injection->settled_by;
	const bool can_patch = !(evsel->attr.sample_type & VP_OF_THE_VMM);
	uint64_t earliest = s->earliest, newest = 0;
	/* perf stores each CPU's samples in a run, so the thread seldom changes. */
	const struct vp_event_vcpu *vcpu = NULL;
	uint64_t thread = 0;
	for (struct vp_record record; at < end; at += record.size) {
		record = vp_record_at(at);
		if (record.type != PERF_RECORD_SAMPLE || record.size < fields.end ||
		    vp_load64(at + id_at) != id)
			break;
		uint64_t time = vp_load64(at + fields.time);
		if (time == VP_FOREVER)
			break;
		if (vp_load64(at + fields.tid) != thread) {
			thread = vp_load64(at + fields.tid);
			vcpu = vp_event_stream_recent_vcpu(s->stream, (uint32_t)thread,
							   (uint32_t)(thread >> 32));
		}
		if (vp_record_is_guest(&record)) {
			struct vp_attribution p;
			if (!can_patch || !repeat(vcpu, evsel, time, vp_load64(at + fields.ip), &p))
				break;
			vp_sample_patch(at, &fields, &p);
			vp_store(at,
				 vp_record_header(PERF_RECORD_SAMPLE,
						  vp_attributed_misc(&record, &p), record.size),
				 8);
		} else if (has_consumer && is_unsettled(vcpu, time)) {
			break;
		} else if (host) {
			vp_host_symbols_see(host, evsel, &record);
		}
		earliest = MIN(earliest, time);
		newest = MAX(newest, time);
	}
	s->earliest = earliest;
	vp_rounds_see(s->rounds, newest);
	return at;
}

static unsigned id_offset(const struct vp_evsel *evsel)
{
	return evsel->at.identifier ? evsel->at.identifier : evsel->at.id;
}

void vp_samples_pass(struct vp_samples *s, struct vp_cursor *batch)
{
	if (!batch->left || s->injection->needs_every_sample)
		return;
	struct vp_record record = vp_record_at(batch->at);
	if (record.type != PERF_RECORD_SAMPLE)
		return;
	const struct vp_id_owner *owner = vp_header_owner(s->header, &record);
	const struct vp_evsel *evsel = owner->event;
	unsigned id_at = id_offset(evsel);
	if (owner->machine_pid || evsel->attr.type == PERF_TYPE_TRACEPOINT || !id_at ||
	    id_at != id_offset(s->header->events->pdata[0]) ||
	    vp_header_output_type(s->header, evsel) != evsel->attr.sample_type ||
	    (evsel->attr.sample_type & NEEDED_FIELDS) != NEEDED_FIELDS)
		return;
	/* A batch lies in the reader's own buffer, and is read once. */
	uint8_t *start = (uint8_t *)batch->at;
	uint8_t *stop = pass_samples_of(s, owner, id_at, start, start + batch->left);
	vp_cursor_bytes(batch, (size_t)(stop - start));
}
