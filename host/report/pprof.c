#include "host/report/formats.h"

#include <zlib.h>

/* Field numbers of pprof's profile.proto. */
enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE,
	PROFILE_MAPPING,
	PROFILE_LOCATION,
	PROFILE_FUNCTION,
	PROFILE_STRING,
	PROFILE_TIME = 9,
	PROFILE_DURATION,
	PROFILE_PERIOD_TYPE,
	PROFILE_PERIOD,
	PROFILE_COMMENT,
	PROFILE_DEFAULT_SAMPLE_TYPE
};
enum {
	SAMPLE_LOCATIONS = 1,
	SAMPLE_VALUES,
	SAMPLE_LABEL
};
enum {
	FIELD_ID = 1,
	LOCATION_MAPPING = 2,
	LOCATION_LINE = 4,
	FUNCTION_NAME = 2,
	FUNCTION_FILE = 4,
	MAPPING_HAS_FUNCTIONS = 7
};

/* The table of strings starts with these. The event's name and the frames' names follow. */
static const char *const fixed_strings[] = {
	"",   "[host kernel]", "[host user]", "[guest kernel]", "[guest user]", "samples", "count",
	"vm", "process",       "period",      "nanoseconds",	"cpu"
};
enum {
	STRING_SAMPLES = 5,
	STRING_COUNT,
	STRING_VM,
	STRING_PROCESS,
	STRING_PERIOD,
	STRING_NANOSECONDS,
	STRING_CPU,
	STRING_EVENT,
	STRING_FIRST_FRAME
};

#define GZIP_WINDOW (15 + 16)

#define PIECE_SIZE (1 << 16)

/* The samples are many times the size of the tree, so they are compressed as they come. */
struct pprof_samples {
	struct vp_buffer *out, *packed;
	z_stream *z;
	bool with_periods;
	const struct vp_pprof_series *series; /* may be NULL */
};

static void put_number(struct vp_buffer *out, unsigned field, uint64_t number)
{
	vp_buffer_varint(out, field << 3);
	vp_buffer_varint(out, number);
}

static void put_bytes(struct vp_buffer *out, unsigned field, const void *data, size_t len)
{
	vp_buffer_varint(out, field << 3 | 2);
	vp_buffer_varint(out, len);
	vp_buffer_put(out, data, len);
}

static void put_message(struct vp_buffer *out, unsigned field, struct vp_buffer *message)
{
	put_bytes(out, field, message->data, message->len);
	message->len = 0;
}

static void put_pair(struct vp_buffer *out, unsigned field, uint64_t first, uint64_t second)
{
	VP_AUTO_BUFFER pair = { 0 };
	put_number(&pair, 1, first);
	put_number(&pair, 2, second);
	put_message(out, field, &pair);
}

/* Moves all of `plain` through the compressor. */
static void gzip(z_stream *z, struct vp_buffer *plain, int flush, struct vp_buffer *out)
{
	z->next_in = plain->data;
	z->avail_in = (uInt)plain->len;
	do {
		z->next_out = vp_buffer_room(out, PIECE_SIZE);
		z->avail_out = PIECE_SIZE;
		deflate(z, flush);
		out->len += PIECE_SIZE - z->avail_out;
	} while (!z->avail_out);
	plain->len = 0;
}

static void put_sample(const struct vp_tree_node *node, unsigned depth, void *context)
{
	const struct pprof_samples *samples = context;
	if (!node->own_samples)
		return;
	VP_AUTO_BUFFER sample = { 0 };
	VP_AUTO_BUFFER locations = { 0 };
	const struct vp_tree_node *at = node;
	for (; depth > VP_TREE_GROUP_LEVELS; depth--, at = at->parent)
		vp_buffer_varint(&locations, at->frame->index + 1);
	/* pprof leaves out a sample that has no location. */
	if (!locations.len)
		vp_buffer_varint(&locations, at->frame->index + 1);
	put_message(&sample, SAMPLE_LOCATIONS, &locations);
	put_number(&sample, SAMPLE_VALUES, node->own_samples);
	if (samples->series)
		put_number(
			&sample, SAMPLE_VALUES,
			(uint64_t)((double)node->own_period * samples->series->ns_a_count + 0.5));
	else if (samples->with_periods)
		put_number(&sample, SAMPLE_VALUES, MIN(node->own_period, INT64_MAX));
	put_pair(&sample, SAMPLE_LABEL, STRING_VM, STRING_FIRST_FRAME + at->parent->frame->index);
	put_pair(&sample, SAMPLE_LABEL, STRING_PROCESS, STRING_FIRST_FRAME + at->frame->index);
	put_message(samples->out, PROFILE_SAMPLE, &sample);
	if (samples->out->len >= PIECE_SIZE)
		gzip(samples->z, samples->out, Z_NO_FLUSH, samples->packed);
}

static void put_frame(const struct vp_tree_frame *frame, struct vp_buffer *out)
{
	VP_AUTO_BUFFER message = { 0 };
	put_number(&message, FIELD_ID, frame->index + 1);
	put_number(&message, FUNCTION_NAME, STRING_FIRST_FRAME + frame->index);
	put_number(&message, FUNCTION_FILE, frame->kind);
	put_message(out, PROFILE_FUNCTION, &message);
	put_number(&message, FIELD_ID, frame->index + 1);
	put_number(&message, LOCATION_MAPPING, 1);
	put_pair(&message, LOCATION_LINE, frame->index + 1, 0);
	put_message(out, PROFILE_LOCATION, &message);
	put_bytes(out, PROFILE_STRING, frame->name, strlen(frame->name));
}

/* Parca and Pyroscope know a CPU profile by these types. */
static void put_series_header(const struct vp_pprof_series *series, struct vp_buffer *out)
{
	put_pair(out, PROFILE_SAMPLE_TYPE, STRING_CPU, STRING_NANOSECONDS);
	put_pair(out, PROFILE_PERIOD_TYPE, STRING_CPU, STRING_NANOSECONDS);
	put_number(out, PROFILE_PERIOD, series->sampling_period);
}

static void add_period(const struct vp_tree_node *node, unsigned depth, void *sum)
{
	(void)depth;
	*(uint64_t *)sum = vp_add_sat(*(uint64_t *)sum, node->own_period);
}

/* A store multiplies the samples by the period, so where periods vary that is their mean. */
static void put_period(struct vp_tree_event *event, struct vp_buffer *out)
{
	uint64_t sum = 0;
	vp_stack_tree_walk(event, add_period, &sum);
	put_pair(out, PROFILE_PERIOD_TYPE, event->counts_time ? STRING_CPU : STRING_EVENT,
		 event->counts_time ? STRING_NANOSECONDS : STRING_COUNT);
	put_number(out, PROFILE_PERIOD, CLAMP(sum / MAX(event->samples, 1), 1, INT64_MAX));
}

static void write_pprof(const struct vp_stack_tree *tree, struct vp_tree_event *event,
			enum vp_weight weight, struct vp_span real_time,
			const struct vp_pprof_series *series, struct vp_buffer *out)
{
	VP_AUTO_BUFFER profile = { 0 };
	VP_AUTO_BUFFER mapping = { 0 };
	put_pair(&profile, PROFILE_SAMPLE_TYPE, STRING_SAMPLES, STRING_COUNT);
	bool by_period = vp_weighs_periods(event, weight);
	z_stream z = { 0 };
	if (deflateInit2(&z, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY) != Z_OK)
		g_error("out of memory");
	struct pprof_samples samples = { &profile, out, &z,
					 by_period || event->periods_vary || series, series };
	put_number(&profile, PROFILE_TIME, real_time.from);
	put_number(&profile, PROFILE_DURATION, real_time.until - real_time.from);
	if (series)
		put_series_header(series, &profile);
	else
		put_period(event, &profile);
	if (!series && samples.with_periods) {
		put_pair(&profile, PROFILE_SAMPLE_TYPE, STRING_PERIOD,
			 event->counts_time ? STRING_NANOSECONDS : STRING_COUNT);
		put_number(&profile, PROFILE_DEFAULT_SAMPLE_TYPE,
			   by_period ? STRING_PERIOD : STRING_SAMPLES);
	}
	put_number(&profile, PROFILE_COMMENT, STRING_EVENT);
	put_number(&mapping, FIELD_ID, 1);
	put_number(&mapping, MAPPING_HAS_FUNCTIONS, 1);
	put_message(&profile, PROFILE_MAPPING, &mapping);
	for (size_t i = 0; i < VP_COUNT(fixed_strings); i++)
		put_bytes(&profile, PROFILE_STRING, fixed_strings[i], strlen(fixed_strings[i]));
	put_bytes(&profile, PROFILE_STRING, event->name, strlen(event->name));
	VP_EACH(const struct vp_tree_frame, frame, tree->frames)
		put_frame(frame, &profile);
	vp_stack_tree_walk(event, put_sample, &samples);
	gzip(&z, &profile, Z_FINISH, out);
	deflateEnd(&z);
}

void vp_write_pprof(const struct vp_stack_tree *tree, struct vp_tree_event *event,
		    enum vp_weight weight, const struct vp_pprof_series *series,
		    struct vp_buffer *out)
{
	write_pprof(tree, event, weight, series->real_time, series->ns_a_count > 0 ? series : NULL,
		    out);
}

void vp_export_pprof(const struct vp_stack_tree *tree, struct vp_tree_event *event,
		     enum vp_weight weight, struct vp_span real_time, struct vp_buffer *out)
{
	write_pprof(tree, event, weight, real_time, NULL, out);
}
