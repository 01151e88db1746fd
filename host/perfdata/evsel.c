#include "host/perfdata/evsel.h"

/* This is newer than the oldest kernel headers that this builds with. */
#define FORMAT_LOST (1U << 4)
#define BRANCH_HW_INDEX (1U << 17)
#define BRANCH_COUNTERS (1U << 19)
#define BRANCH_ENTRY_SIZE 24

static uint16_t place(uint64_t present, uint16_t *end)
{
	if (!present)
		return 0;
	*end += 8;
	return *end - 8;
}

struct vp_sample_offsets vp_sample_offsets_of(uint64_t sample_type)
{
	struct vp_sample_offsets at = { .end = VP_RECORD_HEADER_SIZE };
	at.identifier = place(sample_type & PERF_SAMPLE_IDENTIFIER, &at.end);
	at.ip = place(sample_type & PERF_SAMPLE_IP, &at.end);
	at.tid = place(sample_type & PERF_SAMPLE_TID, &at.end);
	at.time = place(sample_type & PERF_SAMPLE_TIME, &at.end);
	place(sample_type & PERF_SAMPLE_ADDR, &at.end);
	at.id = place(sample_type & PERF_SAMPLE_ID, &at.end);
	place(sample_type & PERF_SAMPLE_STREAM_ID, &at.end);
	at.cpu = place(sample_type & PERF_SAMPLE_CPU, &at.end);
	at.period = place(sample_type & PERF_SAMPLE_PERIOD, &at.end);
	return at;
}

static uint64_t bits_set(uint64_t mask)
{
	return (uint64_t)__builtin_popcountll(mask);
}

static void place_trailer(struct vp_evsel *evsel)
{
	const uint64_t type = evsel->attr.sample_type;
	struct vp_sample_offsets at = { .end = VP_RECORD_HEADER_SIZE };
	at.tid = place(type & PERF_SAMPLE_TID, &at.end);
	at.time = place(type & PERF_SAMPLE_TIME, &at.end);
	at.id = place(type & PERF_SAMPLE_ID, &at.end);
	place(type & PERF_SAMPLE_STREAM_ID, &at.end);
	at.cpu = place(type & PERF_SAMPLE_CPU, &at.end);
	at.identifier = place(type & PERF_SAMPLE_IDENTIFIER, &at.end);
	evsel->trailer_at = at;
	evsel->trailer_size = at.end - VP_RECORD_HEADER_SIZE;
}

struct vp_evsel *vp_evsel_new(const void *attr, size_t attr_size, struct vp_cursor ids)
{
	struct vp_evsel *event = g_new0(struct vp_evsel, 1);
	memcpy(&event->attr, attr, MIN(attr_size, sizeof(event->attr)));
	vp_buffer_put(&event->stored_attr, attr, attr_size);
	event->ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	event->recorded_id_count = (guint)(ids.left / sizeof(uint64_t));
	g_array_append_vals(event->ids, ids.at, event->recorded_id_count);
	event->at = vp_sample_offsets_of(event->attr.sample_type);
	if (event->attr.sample_id_all)
		place_trailer(event);
	return event;
}

void vp_evsel_free(struct vp_evsel *event)
{
	vp_buffer_clear(&event->stored_attr);
	g_array_unref(event->ids);
	g_free(event->name);
	g_free(event);
}

void vp_trailer_put(uint64_t sample_type, const struct vp_origin *origin, struct vp_buffer *out)
{
	if (sample_type & PERF_SAMPLE_TID) {
		vp_buffer_le32(out, origin->pid);
		vp_buffer_le32(out, origin->tid);
	}
	if (sample_type & PERF_SAMPLE_TIME)
		vp_buffer_le64(out, origin->time);
	if (sample_type & PERF_SAMPLE_ID)
		vp_buffer_le64(out, origin->id);
	if (sample_type & PERF_SAMPLE_STREAM_ID)
		vp_buffer_le64(out, origin->id);
	if (sample_type & PERF_SAMPLE_CPU)
		vp_buffer_le64(out, origin->cpu);
	if (sample_type & PERF_SAMPLE_IDENTIFIER)
		vp_buffer_le64(out, origin->id);
}

static void skip_read_values(struct vp_cursor *c, uint64_t format)
{
	uint64_t members = format & PERF_FORMAT_GROUP ? vp_cursor_le64(c) : 1;
	vp_cursor_array(c,
			bits_set(format &
				 (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)),
			8);
	vp_cursor_array(c, members, 8 * (1 + bits_set(format & (PERF_FORMAT_ID | FORMAT_LOST))));
}

static void skip_branches(struct vp_cursor *c, uint64_t branch_type)
{
	uint64_t count = vp_cursor_le64(c);
	if (branch_type & BRANCH_HW_INDEX)
		vp_cursor_le64(c);
	vp_cursor_array(c, count, BRANCH_ENTRY_SIZE + (branch_type & BRANCH_COUNTERS ? 8 : 0));
}

bool vp_sample_split(const struct vp_evsel *event, const struct vp_record *sample,
		     struct vp_sample_parts *parts)
{
	uint64_t type = event->attr.sample_type;
	struct vp_cursor c = vp_cursor_over(sample->data, sample->size);
	vp_cursor_bytes(&c, event->at.end);
	parts->read = sample->size - c.left;
	if (type & PERF_SAMPLE_READ)
		skip_read_values(&c, event->attr.read_format);
	parts->chain = sample->size - c.left;
	if (type & PERF_SAMPLE_CALLCHAIN)
		vp_cursor_array(&c, vp_cursor_le64(&c), 8);
	parts->raw = sample->size - c.left;
	if (type & PERF_SAMPLE_RAW)
		vp_cursor_bytes(&c, vp_cursor_le32(&c));
	parts->raw_end = sample->size - c.left;
	if (type & PERF_SAMPLE_BRANCH_STACK)
		skip_branches(&c, event->attr.branch_sample_type);
	parts->user_regs = sample->size - c.left;
	if (type & PERF_SAMPLE_REGS_USER && vp_cursor_le64(&c) != PERF_SAMPLE_REGS_ABI_NONE)
		vp_cursor_array(&c, bits_set(event->attr.sample_regs_user), 8);
	parts->user_stack = sample->size - c.left;
	uint64_t stack_size = type & PERF_SAMPLE_STACK_USER ? vp_cursor_le64(&c) : 0;
	if (stack_size) {
		vp_cursor_bytes(&c, stack_size);
		vp_cursor_le64(&c);
	}
	parts->user_end = sample->size - c.left;
	return !c.overrun;
}

bool vp_sample_count_at(const struct vp_evsel *event, const struct vp_record *sample,
			uint64_t index, uint64_t *id, uint64_t *value)
{
	uint64_t format = event->attr.read_format;
	if (!(event->attr.sample_type & PERF_SAMPLE_READ) || !(format & PERF_FORMAT_ID))
		return false;
	struct vp_cursor c = vp_cursor_over(sample->data, sample->size);
	vp_cursor_bytes(&c, event->at.end);
	uint64_t times = bits_set(
		format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
	uint64_t first = vp_cursor_le64(&c), members = format & PERF_FORMAT_GROUP ? first : 1;
	vp_cursor_array(&c, times, 8);
	vp_cursor_array(&c, index, 8 * (2 + bits_set(format & FORMAT_LOST)));
	*value = format & PERF_FORMAT_GROUP ? vp_cursor_le64(&c) : first;
	*id = vp_cursor_le64(&c);
	return index < members && !c.overrun;
}

bool vp_sample_raw(const struct vp_evsel *event, const struct vp_record *sample,
		   struct vp_cursor *raw)
{
	struct vp_sample_parts parts;
	if (!vp_sample_split(event, sample, &parts))
		return false;
	*raw = vp_cursor_over(sample->data + parts.raw, parts.raw_end - parts.raw);
	vp_cursor_le32(raw);
	return true;
}

bool vp_evsel_is_clock(const struct vp_evsel *event)
{
	return event->attr.type == PERF_TYPE_SOFTWARE &&
	       (event->attr.config == PERF_COUNT_SW_CPU_CLOCK ||
		event->attr.config == PERF_COUNT_SW_TASK_CLOCK);
}

bool vp_evsel_samples_cpu(const struct vp_evsel *event)
{
	uint32_t type = event->attr.type;
	return event->attr.sample_period && type != PERF_TYPE_TRACEPOINT &&
	       type != PERF_TYPE_BREAKPOINT &&
	       (type != PERF_TYPE_SOFTWARE || vp_evsel_is_clock(event));
}
