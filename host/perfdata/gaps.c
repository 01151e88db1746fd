#include "host/perfdata/gaps.h"

/* Marks the count of samples that the user's BPF filter dropped on purpose. */
#define MISC_LOST_SAMPLES_BPF (1U << 15)

struct ring {
	uint64_t key, newest;
};

struct vp_gaps {
	GHashTable *rings;
	struct ring *last_ring; /* records come in long runs from one ring */
	GArray *spans;		/* sorted, and none overlaps another */
	uint64_t lost_records, lost_samples;
};

struct vp_gaps *vp_gaps_new(void)
{
	struct vp_gaps *gaps = g_new0(struct vp_gaps, 1);
	gaps->rings = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	gaps->spans = g_array_new(FALSE, FALSE, sizeof(struct vp_span));
	return gaps;
}

struct vp_gaps *vp_gaps_copy(const struct vp_gaps *gaps)
{
	struct vp_gaps *copy = vp_gaps_new();
	g_array_append_vals(copy->spans, gaps->spans->data, gaps->spans->len);
	copy->lost_records = gaps->lost_records;
	copy->lost_samples = gaps->lost_samples;
	return copy;
}

void vp_gaps_free(struct vp_gaps *gaps)
{
	if (!gaps)
		return;
	g_hash_table_unref(gaps->rings);
	g_array_unref(gaps->spans);
	g_free(gaps);
}

static struct ring *ring_of(struct vp_gaps *gaps, uint64_t key)
{
	if (!gaps->last_ring || gaps->last_ring->key != key)
		gaps->last_ring = g_hash_table_lookup(gaps->rings, &key);
	if (!gaps->last_ring) {
		gaps->last_ring = g_memdup2(&(struct ring){ key, 0 }, sizeof(struct ring));
		g_hash_table_add(gaps->rings, gaps->last_ring);
	}
	return gaps->last_ring;
}

static void add_span(GArray *spans, struct vp_span gap)
{
	guint end = (guint)vp_upper_bound(spans->data, spans->len, sizeof(gap), gap.until);
	guint first = end;
	for (; first && g_array_index(spans, struct vp_span, first - 1).until >= gap.from;
	     first--) {
		struct vp_span joined = g_array_index(spans, struct vp_span, first - 1);
		gap = (struct vp_span){ MIN(gap.from, joined.from), MAX(gap.until, joined.until) };
	}
	if (first < end)
		g_array_remove_range(spans, first, end - first);
	g_array_insert_val(spans, first, gap);
}

void vp_gaps_see(struct vp_gaps *gaps, const struct vp_evsel *event, const struct vp_record *record)
{
	struct vp_cursor body = vp_record_body(record);
	if (record->type == PERF_RECORD_LOST_SAMPLES) {
		if (!(record->misc & MISC_LOST_SAMPLES_BPF))
			gaps->lost_samples = vp_add_sat(gaps->lost_samples, vp_cursor_le64(&body));
		return;
	}
	/* Where records name no CPU, their id stands for the ring, since each id writes to one. */
	struct vp_origin origin = vp_record_origin(event, record);
	struct ring *ring = ring_of(gaps, event->at.cpu ? origin.cpu : origin.id);
	if (record->type == PERF_RECORD_LOST) {
		vp_cursor_le64(&body);
		gaps->lost_records = vp_add_sat(gaps->lost_records, vp_cursor_le64(&body));
		add_span(gaps->spans,
			 (struct vp_span){ MIN(ring->newest, origin.time), origin.time });
	}
	if (origin.time && origin.time != VP_FOREVER)
		ring->newest = origin.time;
}

void vp_gaps_prune(struct vp_gaps *gaps, uint64_t before)
{
	guint ended = 0;
	while (ended < gaps->spans->len &&
	       g_array_index(gaps->spans, struct vp_span, ended).until < before)
		ended++;
	if (ended)
		g_array_remove_range(gaps->spans, 0, ended);
}

bool vp_gaps_between(const struct vp_gaps *gaps, uint64_t from, uint64_t until)
{
	size_t before = vp_upper_bound(gaps->spans->data, gaps->spans->len, sizeof(struct vp_span),
				       vp_sub_sat(until, 1));
	return before && g_array_index(gaps->spans, struct vp_span, before - 1).until > from;
}

uint64_t vp_gaps_lost(const struct vp_gaps *gaps)
{
	/* From 6.1 on, perf ends a recording by counting the same losses again as LOST_SAMPLES. */
	return MAX(gaps->lost_records, gaps->lost_samples);
}
