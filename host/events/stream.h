/* Turns perf's records into events, and hands those to consumers.
 *
 * perf stores each CPU's records in runs of their own, so a sample can come before the record of
 * the map that it hit. A record therefore waits until perf's rounds show that no earlier one can
 * come. The stream then applies the forks, names and maps up to that time to its model of the host
 * (replay.h), and only afterwards delivers the events. It merges the runs if a consumer needs the
 * order of time (queue.h).
 *
 * Guests get their names in one of two ways, and consumers need not know which. A sample that was
 * injected is named by the profile's own records, as perf would do it. Any other is resolved in the
 * model that the stream was given, which a session or a capture feeds. */
#pragma once

#include "host/events/event.h"
#include "host/events/recorded.h"
#include "host/perfdata/gaps.h"
#include "host/perfdata/reader.h"
#include "host/perfdata/rounds.h"
#include "host/resolve/resolver.h"

/* Where the names of guests that were not injected come from. All of it is borrowed, and each
 * function may be NULL. The stream's next call returns a failure of one of them. */
struct vp_guest_source {
	struct vp_model *model; /* NULL if there is none */
	struct vp_resolver_options resolver;
	/* Is called before the first sample of each vCPU thread is named. It may add the VM's guest
	 * to the model. */
	int (*prepare)(void *context, uint32_t pid, struct vp_error *err);
	/* Gives the sorted tids, as uint32_t, that have run a VM's guest, for vCPUs without a known
	 * index. With `needs_all` it is worth reading the whole recording. The caller frees them.
	 */
	int (*list_vcpus)(void *context, uint32_t pid, bool needs_all, GArray **tids,
			  struct vp_error *err);
	/* Sees each location that is found. It may wait for the guest's watermark or for symbols,
	 * and then returns 1 to have the location found again. */
	int (*wait)(void *context, const struct vp_guest *guest, const struct vp_location *location,
		    uint64_t time, struct vp_error *err);
	void *context;
};

struct vp_event_stream_setup {
	struct vp_guest_source guests;
	/* The recording has no end, and vp_event_stream_prune() bounds what is held. A stream that
	 * is not live keeps all threads, and forgets old maps by itself once there are many. */
	bool is_live;
	bool keeps_state;  /* for vp_event_stream_put_state() */
	bool ignores_host; /* no thread or map of the host is tracked, and events have no `thread`
			    */
};

/* A VM that the records have shown. */
struct vp_recorded_vm {
	uint32_t pid; /* of its VMM */
	char *name;   /* as a profile's comms spell it, or NULL */
};

/* The reader gives the header, and is borrowed. `setup` may be NULL for a stored profile. The
 * caller owns the result; vp_event_stream_free() accepts NULL. */
struct vp_event_stream *vp_event_stream_new(struct vp_reader *reader,
					    const struct vp_event_stream_setup *setup);
void vp_event_stream_free(struct vp_event_stream *s);
VP_DEFINE_FREEP(vp_event_stream)
/* Adds a copy of a consumer, before the first record. Consumers are called in this order. */
void vp_event_stream_subscribe(struct vp_event_stream *s, const struct vp_event_consumer *consumer);

/* Takes all that the reader has left, and delivers every event. `activity` is shown with the
 * progress, unless it is NULL. */
int vp_event_stream_read(struct vp_event_stream *s, const char *activity, struct vp_error *err);
/* Takes a batch of whole records. The end of a round among them delivers events. */
int vp_event_stream_push(struct vp_event_stream *s, struct vp_cursor batch, struct vp_error *err);
/* Takes one record in the same way. Returns 1 if it is an event, and then fills `*event` as for
 * VP_NEEDS_NO_DELAY, unless that is NULL. Returns 0 for any other record. */
int vp_event_stream_take(struct vp_event_stream *s, const struct vp_record *record,
			 struct vp_event *event, struct vp_error *err);
/* Delivers the events up to a time, without waiting for perf's rounds. */
int vp_event_stream_flush(struct vp_event_stream *s, uint64_t up_to, struct vp_error *err);

/* Frees the host's threads, maps and files that no event from `before` on needs. */
void vp_event_stream_prune(struct vp_event_stream *s, uint64_t before);
/* Drops all that is cached of a VM. Call it before its guest leaves the model, and after a guest
 * has come or its vCPU threads have changed. */
void vp_event_stream_forget_guest(struct vp_event_stream *s, uint32_t pid);
/* Appends the records that it takes to read those that come after the last one taken: the host's
 * threads, maps and generated kernel code. perf itself writes them only when it starts. */
void vp_event_stream_put_state(const struct vp_event_stream *s, struct vp_buffer *out);

/* These return parts of the stream, which change as it takes records. */
const struct vp_header *vp_event_stream_header(const struct vp_event_stream *s);
const struct vp_recorded *vp_event_stream_recorded(const struct vp_event_stream *s);
const struct vp_gaps *vp_event_stream_gaps(const struct vp_event_stream *s);
struct vp_thread_table *vp_event_stream_threads(const struct vp_event_stream *s);
/* Returns each vp_recorded_vm, in the order in which they were met. */
const GPtrArray *vp_event_stream_vms(const struct vp_event_stream *s);
/* Returns how far the records have come. Whoever keeps samples from the stream notes their times
 * here with vp_rounds_see(). */
struct vp_rounds *vp_event_stream_rounds(struct vp_event_stream *s);
/* Fails if a function of the vp_guest_source has failed. */
int vp_event_stream_check(const struct vp_event_stream *s, struct vp_error *err);
