/* What a recording tells of the host's threads and of KVM, as one stream in the order of time.
 *
 * A vCPU moves between CPUs, and perf stores each CPU's records in runs of their own. So the events
 * wait here until perf's rounds show that no earlier one can come. */
#pragma once

#include "host/events/stream.h"

#define vp_host_event_kind vp_event_kind
#define VP_EVENT_TRACEPOINT VP_EVENT_CAUSE

struct vp_host_event {
	uint64_t time;
	enum vp_event_kind kind;
	enum vp_kvm_event tracepoint;
	uint32_t pid, tid, cpu;

	uint32_t next_tid; /* at a switch out; VP_NO_TID if the recording does not say */
	bool is_preempted; /* at a switch out */
	bool in_guest;	   /* a sample */

	bool by_profiler;   /* an exit, for the NMI of one of the recording's own samples */
	const char *reason; /* of an exit; equal reasons are one pointer, which is never freed */
	uint64_t ip;	    /* the guest's, at an exit */
	struct vp_kvm_fields fields;
};

struct vp_host_events;
typedef void (*vp_host_event_fn)(const struct vp_host_event *event, void *context);

/* The header is borrowed. The caller owns the result; vp_host_events_free() accepts NULL. */
struct vp_host_events *vp_host_events_new(const struct vp_header *h, vp_host_event_fn deliver,
					  void *context);
void vp_host_events_free(struct vp_host_events *events);
VP_DEFINE_FREEP(vp_host_events)

/* Returns what has been recorded. A switch record can add to that. */
const struct vp_recorded *vp_host_events_recorded(const struct vp_host_events *events);
/* Returns where records are missing, as far as they have been taken. */
const struct vp_gaps *vp_host_events_gaps(const struct vp_host_events *events);
/* Takes a kernel record, in the order of the file. Returns false if it is damaged. */
bool vp_host_events_take(struct vp_host_events *events, const struct vp_id_owner *owner,
			 const struct vp_record *record);
/* Takes an event that the caller has made. */
void vp_host_events_add(struct vp_host_events *events, const struct vp_host_event *event);
/* Delivers the events up to a time before which no more will come. */
void vp_host_events_deliver(struct vp_host_events *events, uint64_t up_to);
