#include "host/inject/samples.h"

#define NEEDED_FIELDS (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

/* Sends a sample to its guest's machine without names. */
static void take_out_of_boot(struct vp_location *l, enum vp_outcome if_named)
{
	*l = (struct vp_location){ .outcome =
					   vp_outcome_is_named(l->outcome) ? if_named : l->outcome,
				   .in_kernel = l->in_kernel };
}

static bool is_in_jit(const struct vp_location *l)
{
	return l->is_mapped && l->map.dso && l->map.dso->kind == VP_FILE_JIT;
}

int vp_resolve_sample(const struct vp_sample_context *context, const struct vp_vcpu_thread *thread,
		      uint64_t time, uint64_t ip, struct vp_location *out, struct vp_error *err)
{
	struct vp_feed *feed = context->feed;
	vp_resolve(thread->vcpu, time, ip, out);
	if (!feed)
		return 0;
	for (int more = 1; out->is_early && more;) {
		VP_TRY(more = feed->await(feed, thread->guest, time, err));
		vp_resolve(thread->vcpu, time, ip, out);
	}
	if (feed->lacks_symbols(feed, out, time)) {
		VP_TRY(feed->fetch(feed, thread->guest, out, time, err));
		vp_resolve(thread->vcpu, time, ip, out);
	}
	/* The map of a later copy would reach back in perf, perhaps to a sample that it does not
	 * cover. */
	if (out->outdated)
		take_out_of_boot(out, VP_UNNAMED_OUTDATED);
	return 0;
}

static inline __attribute__((always_inline)) bool repeat(struct vp_vcpu_thread *thread,
							 const struct vp_evsel *event,
							 uint64_t time, uint64_t ip,
							 struct vp_attribution *out)
{
	struct vp_repeat r;
	size_t slot = event->index % VP_RECENT_IDS;
	if (thread->ids[slot].event != event || !vp_resolve_repeat(thread->vcpu, time, ip, &r) ||
	    r.boot_id != thread->boot_id)
		return false;
	++*r.counter;
	*out = (struct vp_attribution){ thread->ids[slot].id, r.pid | (uint64_t)r.tid << 32,
					r.in_kernel };
	if (!r.has_task) {
		out->pid_and_tid = r.is_followed
					   ? VP_UNKNOWN_TASK_ID | (uint64_t)VP_UNKNOWN_TASK_ID << 32
					   : thread->key >> 32 | thread->key << 32;
		thread->stats->kernel_without_task += r.in_kernel && r.is_followed;
	}
	return true;
}

static void remember_id(struct vp_vcpu_thread *thread, const struct vp_sample *sample,
			const struct vp_location *l)
{
	uint64_t boot_id = l->boot ? vp_boot_info(l->boot)->id : 0;
	if (boot_id != thread->boot_id)
		memset(thread->ids, 0, sizeof(thread->ids));
	thread->boot_id = boot_id;
	thread->ids[sample->event->index % VP_RECENT_IDS].event = sample->event;
	thread->ids[sample->event->index % VP_RECENT_IDS].id = sample->origin.id;
}

static int resolve_and_emit(const struct vp_sample_context *context, struct vp_vcpu_thread *thread,
			    struct vp_sample *sample, uint64_t ip, struct vp_location *l,
			    struct vp_error *err)
{
	uint64_t time = sample->origin.time;
	VP_TRY(vp_resolve_sample(context, thread, time, ip, l, err));
	/* An answer that was changed here holds for no addresses. A live perf map keeps growing. */
	bool can_repeat = l->valid.end && !(context->feed && is_in_jit(l));
	if (l->boot && l->in_kernel && !l->function)
		vp_threads_note_unnamed(context->threads, thread, l->boot, ip, time);
	if (!vp_emitter_can_show(context->emitter, thread->guest, l, ip)) {
		take_out_of_boot(l, VP_UNNAMED_NO_BOOT);
		can_repeat = false;
	}
	VP_TRY(vp_emit_task(context->emitter, sample, l, err));
	VP_TRY(vp_emit_code(context->emitter, sample, l, err));

	struct vp_guest_stats *stats = thread->stats;
	/* A tracepoint that fires just after an exit can bear the guest's address. perf shows it
	 * there, but it stands for no CPU time. */
	if (!vp_evsel_samples_cpu(sample->event)) {
		stats->other_events++;
		return 0;
	}
	uint64_t *counters = vp_stats_counters(stats, l);
	counters[l->outcome]++;
	stats->kernel_without_task += l->in_kernel && !l->task && l->is_followed;
	stats->lost_call_chains |= !!(sample->event->attr.sample_type & PERF_SAMPLE_CALLCHAIN);
	bool wants_text = vp_guest_info(thread->guest)->text.is_wanted;
	if (wants_text)
		stats->text_gaps |= vp_emitter_text_gap(context->emitter, l, ip);
	if (can_repeat) {
		remember_id(thread, sample, l);
		vp_vcpu_set_handled(thread->vcpu, time, ip, l,
				    l->region && !wants_text &&
					    vp_emitter_maps_whole(context->emitter, l->region),
				    counters);
	}
	return 0;
}

int vp_attribute_sample(const struct vp_sample_context *context, struct vp_evsel *event,
			const struct vp_record *record, struct vp_attribution *out,
			struct vp_error *err)
{
	struct vp_sample sample = { .event = event,
				    .origin = vp_sample_origin(event, record->data) };
	struct vp_vcpu_thread *thread = NULL;
	VP_TRY(vp_threads_get(context->threads, sample.origin.pid, sample.origin.tid, &thread,
			      err));
	/* Some hosts record the mode of an earlier moment, so the address decides where there is
	 * one. */
	uint64_t ip = event->at.ip ? vp_load64(record->data + event->at.ip)
		      : vp_record_cpumode(record) == PERF_RECORD_MISC_GUEST_KERNEL ? 1ULL << 63
										   : 0;
	if (repeat(thread, event, sample.origin.time, ip, out))
		return 0;

	sample.guest = thread->guest;
	sample.vcpu_tid = thread->tid;
	sample.vcpu_index = thread->index;
	struct vp_location location;
	VP_TRY(resolve_and_emit(context, thread, &sample, ip, &location, err));
	*out = (struct vp_attribution){ sample.origin.id,
					sample.origin.pid | (uint64_t)sample.origin.tid << 32,
					location.in_kernel };
	return 0;
}

/* Takes samples for as long as they bear the id of the first, and returns where it stopped. What it
 * reads for each is in locals, which no store into a sample can alias. */
static uint8_t *pass_samples_of(const struct vp_sample_context *context,
				const struct vp_id_owner *owner, unsigned id_at, uint8_t *at,
				const uint8_t *end, struct vp_span *times)
{
	const struct vp_evsel *event = owner->event;
	const struct vp_threads *threads = context->threads;
	const struct vp_host_symbols *host = context->host;
	const struct vp_sample_offsets fields = event->at;
	const uint64_t id = owner->id;
	const bool notes_host_samples = context->notes_host_samples;
	const bool can_patch = !(event->attr.sample_type & VP_OF_THE_VMM);
	struct vp_span seen = *times;
	for (struct vp_record record; at < end; at += record.size) {
		record = vp_record_at(at);
		if (record.type != PERF_RECORD_SAMPLE || record.size < fields.end ||
		    vp_load64(at + id_at) != id)
			break;
		uint64_t time = vp_load64(at + fields.time);
		if (time == VP_FOREVER)
			break;
		if (vp_record_is_guest(&record)) {
			struct vp_vcpu_thread *thread =
				vp_threads_recent(threads, vp_load32(at + fields.tid),
						  vp_load32(at + fields.tid + 4));
			struct vp_attribution p;
			if (!can_patch || !thread ||
			    !repeat(thread, event, time, vp_load64(at + fields.ip), &p))
				break;
			vp_sample_patch(at, &fields, &p);
			vp_store(at,
				 vp_record_header(PERF_RECORD_SAMPLE,
						  vp_attributed_misc(&record, &p), record.size),
				 8);
		} else if (host) {
			const struct vp_vcpu_thread *thread =
				notes_host_samples
					? vp_threads_recent(threads, vp_load32(at + fields.tid),
							    vp_load32(at + fields.tid + 4))
					: NULL;
			if (thread && !vp_span_has(thread->context_times, time))
				break;
			vp_host_symbols_see(host, event, &record);
		}
		seen = (struct vp_span){ MIN(seen.from, time), MAX(seen.until, time) };
	}
	*times = seen;
	return at;
}

static unsigned id_offset(const struct vp_evsel *event)
{
	return event->at.identifier ? event->at.identifier : event->at.id;
}

void vp_pass_samples(const struct vp_sample_context *context, struct vp_header *h,
		     struct vp_cursor *batch, struct vp_rounds *rounds, uint64_t *earliest)
{
	if (!batch->left)
		return;
	struct vp_record record = vp_record_at(batch->at);
	if (record.type != PERF_RECORD_SAMPLE)
		return;
	const struct vp_id_owner *owner = vp_header_owner(h, &record);
	const struct vp_evsel *event = owner->event;
	unsigned id_at = id_offset(event);
	if (owner->machine_pid || event->attr.type == PERF_TYPE_TRACEPOINT || !id_at ||
	    id_at != id_offset(h->events->pdata[0]) ||
	    vp_header_output_type(h, event) != event->attr.sample_type ||
	    (event->attr.sample_type & NEEDED_FIELDS) != NEEDED_FIELDS)
		return;
	/* A batch lies in the reader's own buffer, and is read once. */
	uint8_t *start = (uint8_t *)batch->at;
	struct vp_span times = { *earliest, 0 };
	uint8_t *stop = pass_samples_of(context, owner, id_at, start, start + batch->left, &times);
	vp_cursor_bytes(batch, (size_t)(stop - start));
	vp_rounds_see(rounds, times.until);
	*earliest = times.from;
}
