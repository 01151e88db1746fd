#include "host/inject/fast_lane.h"

#include "host/inject/rewrite.h"

#define NEEDED_FIELDS (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

static bool is_plain(const struct vp_id_owner *owner)
{
	const struct perf_event_attr *attr = &owner->event->attr;
	return !owner->machine_pid && attr->type != PERF_TYPE_TRACEPOINT &&
	       (attr->sample_type & NEEDED_FIELDS) == NEEDED_FIELDS;
}

/* Takes samples for as long as they bear the id of the first, and returns where it stopped. What it
 * reads for each is in locals, which no store into a sample can alias. */
static uint8_t *take_samples_of(struct vp_injector *inj, const struct vp_id_owner *owner,
				uint8_t *at, const uint8_t *end)
{
	const struct vp_event *event = owner->event, *first = inj->header->events->pdata[0];
	const struct vp_sample_offsets fields = event->at;
	const unsigned id_at = fields.identifier ? fields.identifier : fields.id;
	const uint64_t id = owner->id;
	const bool can_patch = !(event->attr.sample_type & VP_OF_THE_VMM);
	if (!id_at || id_at != (first->at.identifier ? first->at.identifier : first->at.id))
		return at;
	struct vp_rounds rounds = inj->rounds;
	uint64_t first_sample = inj->first_sample;
	for (struct vp_record record; at < end; at += record.size) {
		record = vp_record_at(at);
		if (record.type != PERF_RECORD_SAMPLE || record.size < fields.end ||
		    vp_load64(at + id_at) != id)
			break;
		uint64_t time = vp_load64(at + fields.time);
		if (vp_record_is_guest(&record)) {
			struct vp_vcpu *vcpu = vp_recent_vcpu(inj, vp_load32(at + fields.tid),
							      vp_load32(at + fields.tid + 4));
			struct vp_placement p;
			if (!can_patch || !vcpu ||
			    !vp_recall(vcpu, event, time, vp_load64(at + fields.ip), &p))
				break;
			vp_sample_patch(at, &fields, &p);
			vp_store(at,
				 vp_record_header(PERF_RECORD_SAMPLE, vp_placed_misc(&record, &p),
						  record.size),
				 8);
		}
		vp_rounds_see(&rounds, time);
		first_sample = MIN(first_sample, time);
	}
	inj->rounds = rounds;
	inj->first_sample = first_sample;
	return at;
}

void vp_fast_lane(struct vp_injector *inj, struct vp_cursor *batch)
{
	if (!batch->left || inj->header->adds_identifier)
		return;
	struct vp_record record = vp_record_at(batch->at);
	const struct vp_id_owner *owner =
		record.type == PERF_RECORD_SAMPLE ? vp_header_owner(inj->header, &record) : NULL;
	if (!owner || !is_plain(owner))
		return;
	/* A batch lies in the reader's own buffer, and is read once. */
	uint8_t *start = (uint8_t *)batch->at;
	vp_cursor_bytes(batch,
			(size_t)(take_samples_of(inj, owner, start, start + batch->left) - start));
}
