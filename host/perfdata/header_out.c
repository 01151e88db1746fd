#include "host/perfdata/header_out.h"

#define SECTION_SIZE 16
#define ATTR_SIZE_OF_6_1 128
#define FEATURE_RECORD_OVERHEAD 24

/* perf 6.1 takes a larger attr than its own in a pipe but not in a file, so unused fields go. */
static size_t attr_size(const struct vp_header *h)
{
	size_t size = 0;
	VP_EACH(struct vp_evsel, event, h->events) {
		size_t len = event->stored_attr.len;
		while (h->from_pipe && len >= ATTR_SIZE_OF_6_1 + 8 &&
		       !vp_load64(event->stored_attr.data + len - 8))
			len -= 8;
		size = MAX(size, len);
	}
	return size;
}

/* The size stays the input's: an older perf refuses a larger attr. */
static void put_attr(const struct vp_header *h, const struct vp_evsel *event, size_t size,
		     struct vp_buffer *out)
{
	size_t start = out->len;
	vp_buffer_put(out, event->stored_attr.data, MIN(size, event->stored_attr.len));
	vp_buffer_zeros(out, vp_sub_sat(size, event->stored_attr.len));
	vp_store(out->data + start + offsetof(struct perf_event_attr, size), size, 4);
	vp_store(out->data + start + offsetof(struct perf_event_attr, sample_type),
		 vp_header_output_type(h, event), 8);
}

enum listed_ids {
	ALL_IDS,
	RECORDED_IDS,
	FIRST_ID /* which is all that perf needs to find the event that a name belongs to */
};

static void describe_events(struct vp_header *h, enum listed_ids listed)
{
	if (!h->features[VP_FEATURE_EVENT_DESC])
		return;
	struct vp_buffer *out = h->features[VP_FEATURE_EVENT_DESC];
	size_t size = attr_size(h);
	out->len = 0;
	vp_buffer_le32(out, h->events->len);
	vp_buffer_le32(out, size);
	VP_EACH(struct vp_evsel, event, h->events) {
		const char *name = event->name ? event->name : "unknown";
		size_t wanted = listed == RECORDED_IDS ? MAX(event->recorded_id_count, 1) : 1;
		size_t id_count =
			listed == ALL_IDS ? event->ids->len : MIN(event->ids->len, wanted);
		size_t name_size = strlen(name) + 1, padding = -name_size & 7;
		put_attr(h, event, size, out);
		vp_buffer_le32(out, id_count);
		vp_buffer_le32(out, name_size + padding);
		vp_buffer_string(out, name);
		vp_buffer_zeros(out, padding);
		vp_buffer_put(out, event->ids->data, id_count * 8);
	}
}

size_t vp_attr_record_room(const struct vp_evsel *event)
{
	return vp_sub_sat(
		vp_sub_sat(VP_RECORD_MAX - VP_RECORD_HEADER_SIZE, event->stored_attr.len) / 8,
		event->ids->len);
}

int vp_header_check_pipe(const struct vp_header *h, struct vp_error *err)
{
	VP_EACH(const struct vp_evsel, event, h->events)
		if (VP_RECORD_HEADER_SIZE + event->stored_attr.len +
			    event->ids->len * sizeof(uint64_t) >
		    VP_RECORD_MAX)
			return vp_error_set(
				err, E2BIG,
				"an event has %u ids, which is more than a stream can hold; "
				"write a profile with -o DIRECTORY",
				event->ids->len);
	return 0;
}

void vp_header_put_attr_record(const struct vp_header *h, const struct vp_evsel *event,
			       struct vp_buffer *out)
{
	size_t ids_size = event->ids->len * sizeof(uint64_t);
	vp_buffer_le64(out,
		       vp_record_header(VP_RECORD_ATTR, 0,
					VP_RECORD_HEADER_SIZE + event->stored_attr.len + ids_size));
	put_attr(h, event, event->stored_attr.len, out);
	vp_buffer_put(out, event->ids->data, ids_size);
}

/* The record has no padding, because perf recognises the older forms of a feature by their size. */
static void put_feature_record(unsigned feature, struct vp_cursor data, struct vp_buffer *out)
{
	vp_buffer_le64(out, vp_record_header(VP_RECORD_FEATURE, 0, 16 + data.left));
	vp_buffer_le64(out, feature);
	vp_buffer_put(out, data.at, data.left);
}

static bool fits_a_pipe(const struct vp_header *h, unsigned feature)
{
	if (feature == VP_FEATURE_TRACING_DATA || feature == VP_FEATURE_BUILD_ID ||
	    feature == VP_FEATURE_AUXTRACE)
		return false;
	if (!h->features[feature]->len)
		return feature == VP_FEATURE_BRANCH_STACK || feature == VP_FEATURE_STAT;
	/* perf skips a feature that it does not know in a file, but stops at one in a pipe. */
	bool fits = h->features[feature]->len <= VP_RECORD_MAX - FEATURE_RECORD_OVERHEAD &&
		    (h->from_pipe || feature < VP_FEATURE_FIRST_AFTER_6_1);
	if (!fits)
		vp_detail("header feature %u cannot go into a stream and is left out", feature);
	return fits;
}

static void put_build_id_records(const struct vp_header *h, struct vp_buffer *out)
{
	struct vp_cursor table = vp_header_feature(h, VP_FEATURE_BUILD_ID);
	struct vp_build_id_entry entry;
	for (struct vp_record record; vp_build_id_next(&table, &entry, &record);) {
		vp_buffer_le64(out, vp_record_header(VP_RECORD_BUILD_ID, record.misc, record.size));
		vp_buffer_put(out, record.data + VP_RECORD_HEADER_SIZE,
			      record.size - VP_RECORD_HEADER_SIZE);
	}
}

void vp_header_put_pipe(struct vp_header *h, struct vp_buffer *out)
{
	vp_buffer_put(out, VP_PERF_MAGIC, 8);
	vp_buffer_le64(out, VP_PIPE_HEADER_SIZE);
	VP_EACH(struct vp_evsel, event, h->events)
		vp_header_put_attr_record(h, event, out);
	vp_buffer_put(out, h->event_types.data, h->event_types.len);
	describe_events(h, RECORDED_IDS);
	if (vp_header_feature(h, VP_FEATURE_EVENT_DESC).left >
	    VP_RECORD_MAX - FEATURE_RECORD_OVERHEAD)
		describe_events(h, FIRST_ID);
	for (unsigned feature = 1; feature < VP_FEATURE_COUNT; feature++)
		if (h->features[feature] && fits_a_pipe(h, feature))
			put_feature_record(feature, vp_header_feature(h, feature), out);
	if (h->end_marker)
		put_feature_record(h->end_marker, vp_cursor_over(NULL, 0), out);

	struct vp_cursor tracing = vp_header_feature(h, VP_FEATURE_TRACING_DATA);
	if (tracing.left) {
		size_t padding = -tracing.left & 7;
		vp_buffer_le64(out, vp_record_header(VP_RECORD_TRACING_DATA, 0, 12));
		vp_buffer_le32(out, tracing.left + padding);
		vp_buffer_put(out, tracing.at, tracing.left);
		vp_buffer_zeros(out, padding);
	}
	put_build_id_records(h, out);
}

uint64_t vp_header_data_offset(const struct vp_header *h)
{
	return VP_FILE_HEADER_SIZE + h->events->len * (attr_size(h) + SECTION_SIZE);
}

static void put_features(const struct vp_header *h, uint64_t offset, uint8_t *bitmap,
			 struct vp_buffer *back)
{
	for (unsigned feature = 0; feature < VP_FEATURE_COUNT; feature++)
		if (h->features[feature])
			vp_buffer_zeros(back, SECTION_SIZE);
	size_t entry = 0;
	for (unsigned feature = 0; feature < VP_FEATURE_COUNT; feature++) {
		if (!h->features[feature])
			continue;
		bitmap[feature / 8] |= (uint8_t)(1U << feature % 8);
		vp_store(back->data + entry, offset + back->len, 8);
		vp_store(back->data + entry + 8, h->features[feature]->len, 8);
		vp_buffer_put(back, h->features[feature]->data, h->features[feature]->len);
		entry += SECTION_SIZE;
	}
}

void vp_header_put_file(struct vp_header *h, uint64_t data_offset, uint64_t data_size,
			struct vp_buffer *front, struct vp_buffer *back)
{
	uint64_t back_offset = data_offset + data_size;
	uint8_t bitmap[VP_FEATURE_COUNT / 8] = { 0 };
	describe_events(h, ALL_IDS);
	put_features(h, back_offset, bitmap, back);

	/* The ids go last, since their number is known only now. */
	VP_AUTO_BUFFER table = { 0 };
	size_t size = attr_size(h);
	VP_EACH(struct vp_evsel, event, h->events) {
		put_attr(h, event, size, &table);
		vp_buffer_le64(&table, back_offset + back->len);
		vp_buffer_le64(&table, event->ids->len * sizeof(uint64_t));
		vp_buffer_put(back, event->ids->data, event->ids->len * sizeof(uint64_t));
	}
	bool table_fits = VP_FILE_HEADER_SIZE + table.len <= data_offset;

	vp_buffer_put(front, VP_PERF_MAGIC, 8);
	vp_buffer_le64(front, VP_FILE_HEADER_SIZE);
	vp_buffer_le64(front, size + SECTION_SIZE);
	vp_buffer_le64(front, table_fits ? VP_FILE_HEADER_SIZE : back_offset + back->len);
	vp_buffer_le64(front, table.len);
	vp_buffer_le64(front, data_offset);
	vp_buffer_le64(front, data_size);
	vp_buffer_zeros(front, SECTION_SIZE);
	vp_buffer_put(front, bitmap, sizeof(bitmap));
	vp_buffer_put(table_fits ? front : back, table.data, table.len);
}
