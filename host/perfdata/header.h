/* What a recording says about itself: its events and features, whether file or pipe. */
#pragma once

#include "common/buildid.h"
#include "host/perfdata/evsel.h"

#define VP_ID_CACHE_SIZE 1024

/* The name of the event under which inject writes the stacks that guests sampled themselves. */
#define VP_STACKS_EVENT "guest-stacks"

/* A VM's first machine in a profile has the pid of its VMM. Each further one, as for a later boot,
 * adds this step, which no Linux pid reaches. */
#define VP_MACHINE_PID_STEP (1U << 22)

/* Returns the pid of the VMM that a machine of a profile belongs to. */
static inline uint32_t vp_vmm_pid_of(uint32_t machine_pid)
{
	return machine_pid % VP_MACHINE_PID_STEP;
}

/* What an id stands for. machine_pid is 0 for the host. */
struct vp_id_owner {
	uint64_t id;
	struct vp_evsel *event;
	uint32_t machine_pid, tid; /* the tid is the vCPU's, or 0 if that is unknown */
};

struct vp_header {
	GPtrArray *events;
	struct vp_buffer *features[VP_FEATURE_COUNT]; /* NULL where absent */
	struct vp_buffer event_types; /* the records that name events in old pipes */
	unsigned end_marker;	      /* the empty feature that ends a pipe's features, or 0 */
	bool from_pipe;
	bool has_guest_ids;   /* guests were injected before */
	bool adds_identifier; /* the output has PERF_SAMPLE_IDENTIFIER and the input does not */
	bool adds_call_chain; /* likewise, for any event that lacks PERF_SAMPLE_CALLCHAIN */
	uint64_t highest_id;
	GHashTable *owners;
	GHashTable *vcpu_threads; /* tids, by the pid of the VMM and the number of the vCPU */
	struct vp_id_owner recent[VP_ID_CACHE_SIZE];
};

struct vp_build_id_entry {
	uint16_t cpumode;
	uint32_t pid;
	struct vp_buildid id;
	const char *name;
};

/* Returns a header without events, which the caller frees. */
struct vp_header *vp_header_new(void);
/* Frees the header with its events and features. */
void vp_header_free(struct vp_header *h);
/* Adds an event, which the header then owns. */
void vp_header_add_event(struct vp_header *h, struct vp_evsel *event);
/* Returns the buffer of a feature, which is created empty if it is absent. */
struct vp_buffer *vp_header_edit_feature(struct vp_header *h, unsigned feature);
/* Returns the bytes of a feature, or none if it is absent. */
struct vp_cursor vp_header_feature(const struct vp_header *h, unsigned feature);
/* Removes a feature, if it is there. */
void vp_header_drop_feature(struct vp_header *h, unsigned feature);
/* Takes the events' names from the EVENT_DESC feature. */
void vp_header_name_events(struct vp_header *h);
/* Learns what a record written by perf itself says about the header. Returns false if the record is
 * damaged. */
bool vp_header_absorb(struct vp_header *h, const struct vp_record *record);

/* Returns the machine of an ID_INDEX record that binds one id, as inject writes them, or else 0. */
uint32_t vp_id_index_machine(const struct vp_record *record);

/* Returns what an id stands for. The result lasts until the next lookup. */
const struct vp_id_owner *vp_header_find_owner(struct vp_header *h, uint64_t id);
/* Returns the owner of any kernel record. As in perf, an unknown id means the first event, on the
 * host. */
static inline const struct vp_id_owner *vp_header_owner(struct vp_header *h,
							const struct vp_record *record)
{
	const struct vp_evsel *first = h->events->pdata[0];
	uint64_t id = 0;
	if (record->type == PERF_RECORD_SAMPLE) {
		unsigned at = first->at.identifier ? first->at.identifier : first->at.id;
		id = at && at + 8 <= record->size ? vp_load64(record->data + at) : 0;
	} else if (first->at.identifier && first->trailer_size) {
		id = vp_load64(record->data + record->size - 8);
	} else {
		id = vp_trailer_origin(first, record).id;
	}
	const struct vp_id_owner *recent = &h->recent[id % VP_ID_CACHE_SIZE];
	return recent->id == id && recent->event ? recent : vp_header_find_owner(h, id);
}

/* Returns the event's sample_type with the fields that the output adds. */
static inline uint64_t vp_header_output_type(const struct vp_header *h,
					     const struct vp_evsel *event)
{
	return event->attr.sample_type | (h->adds_identifier ? PERF_SAMPLE_IDENTIFIER : 0) |
	       (h->adds_call_chain ? PERF_SAMPLE_CALLCHAIN : 0);
}

/* Takes the next entry of a BUILD_ID feature; `record` is that entry as stored. */
bool vp_build_id_next(struct vp_cursor *table, struct vp_build_id_entry *entry,
		      struct vp_record *record);
/* Appends an entry in the form of a BUILD_ID feature. */
void vp_build_id_put(const struct vp_build_id_entry *entry, struct vp_buffer *out);
