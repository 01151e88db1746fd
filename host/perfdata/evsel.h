/* One event of a recording, and where its records keep their fields. */
#pragma once

#include "host/perfdata/format.h"

/* Byte offsets from the start of a sample; 0 where the sample has no such field. */
struct vp_sample_offsets {
	uint16_t identifier, ip, tid, time, id, cpu, period;
	uint16_t end; /* of the fields with a fixed size */
};

struct vp_evsel {
	struct perf_event_attr attr;  /* the fields that this build knows */
	struct vp_buffer stored_attr; /* as in the input, whatever its size */
	GArray *ids;		      /* uint64_t */
	guint recorded_id_count;      /* the ids after these were added for guests */
	char *name;		      /* NULL if the recording has none */
	unsigned index;
	struct vp_sample_offsets at;
	uint16_t trailer_size;		     /* the sample_id that ends every other kernel record */
	struct vp_sample_offsets trailer_at; /* as if the trailer followed a record's header */
};

/* The fields common to samples and trailers. Absent ones are 0. */
struct vp_origin {
	uint64_t time, id;
	uint32_t pid, tid, cpu;
};

/* Offsets of the variable parts of a sample. An absent part is empty, at its place. */
struct vp_sample_parts {
	size_t read, chain, raw, raw_end, user_regs, user_stack, user_end;
};

/* Returns an event with copies of the attr and the ids, which the caller frees. */
struct vp_evsel *vp_evsel_new(const void *attr, size_t attr_size, struct vp_cursor ids);
/* Frees the event. */
void vp_evsel_free(struct vp_evsel *event);
/* Returns where a sample of that type has its fields of fixed size. */
struct vp_sample_offsets vp_sample_offsets_of(uint64_t sample_type);
/* Returns the common fields at those offsets. */
static inline struct vp_origin vp_origin_at(const struct vp_sample_offsets *at,
					    const uint8_t *sample)
{
	unsigned id_at = at->identifier ? at->identifier : at->id;
	return (struct vp_origin){ .time = at->time ? vp_load64(sample + at->time) : 0,
				   .id = id_at ? vp_load64(sample + id_at) : 0,
				   .pid = at->tid ? vp_load32(sample + at->tid) : 0,
				   .tid = at->tid ? vp_load32(sample + at->tid + 4) : 0,
				   .cpu = at->cpu ? vp_load32(sample + at->cpu) : 0 };
}
/* Returns the common fields of a sample, which must have at least event->at.end bytes. */
static inline struct vp_origin vp_sample_origin(const struct vp_evsel *event, const uint8_t *sample)
{
	return vp_origin_at(&event->at, sample);
}
/* Returns the fields that end a kernel record other than a sample, or zeros if it is too short. */
static inline struct vp_origin vp_trailer_origin(const struct vp_evsel *event,
						 const struct vp_record *record)
{
	size_t least = VP_RECORD_HEADER_SIZE + event->trailer_size;
	return record->size < least
		       ? (struct vp_origin){ 0 }
		       : vp_origin_at(&event->trailer_at, record->data + record->size - least);
}
/* Returns the common fields of any kernel record, or zeros if it is too short. */
static inline struct vp_origin vp_record_origin(const struct vp_evsel *event,
						const struct vp_record *record)
{
	if (record->type != PERF_RECORD_SAMPLE)
		return vp_trailer_origin(event, record);
	return record->size < event->at.end ? (struct vp_origin){ 0 }
					    : vp_sample_origin(event, record->data);
}
/* Appends the fields that end a kernel record other than a sample. */
void vp_trailer_put(uint64_t sample_type, const struct vp_origin *origin, struct vp_buffer *out);
/* Finds the variable parts of a sample. Returns false if it is shorter than its fields claim. */
bool vp_sample_split(const struct vp_evsel *event, const struct vp_record *sample,
		     struct vp_sample_parts *parts);
/* Gives the raw data of a tracepoint's sample. Returns false as vp_sample_split() does. */
bool vp_sample_raw(const struct vp_evsel *event, const struct vp_record *sample,
		   struct vp_cursor *raw);
/* Gives the id and the value of one of the counters that a sample with PERF_SAMPLE_READ holds.
 * Returns false if it holds none with that index. */
bool vp_sample_count_at(const struct vp_evsel *event, const struct vp_record *sample,
			uint64_t index, uint64_t *id, uint64_t *value);
/* Returns whether the event counts nanoseconds of CPU time. */
bool vp_evsel_is_clock(const struct vp_evsel *event);
/* Returns whether the event's samples show where the CPU was: it is a clock or a counter of a PMU,
 * and no tracepoint, breakpoint or other software event. Such events can bear a guest's cpumode
 * too, when they fire in the host just after an exit. */
bool vp_evsel_samples_cpu(const struct vp_evsel *event);
