/* Follows a host's guests while they are profiled. It is the one engine under `record`, `capture`,
 * `inject`, `top` and `monitor`.
 *
 *   perf ─► stream ─► events ─► consumers, and the choice of files
 *             ▲                                        │
 *           model ◄─ capture ◄─ workers ◄─ fleet ◄─────┘
 *
 * Only the talk with guests and with libvirt is done in other threads. All else happens in the main
 * loop, whoever turns it: the session's handler feeds the model and sends requests for files when a
 * worker has woken it, and perf's handler pushes records into the stream.
 *
 * Each guest has a watermark, the time up to which it has reported all that ran. A sample can be
 * named once the watermark has passed it, and its file is fetched then. Events are not held back
 * for that: a consumer keeps a sample and asks for its name later, or waits with
 * vp_session_await_names().
 *
 * The commands differ only in what they add. recording.h has perf write a file, and makes a profile
 * of it. watch.h has a changing fleet, and cuts the events into intervals. A pipe and `capture`
 * start no perf. */
#pragma once

#include "host/counters/series.h"
#include "host/events/perf_record.h"
#include "host/events/stream.h"
#include "host/session/fleet.h"

/* A guest reports what ran, the file is asked for, and its symbols come, each by the next poll. So
 * a sample usually has its name after this long. */
#define VP_TIME_FOR_NAMES (1500 * VP_MS)

struct vp_session_setup {
	struct vp_fleet_setup fleet;
	/* A JIT's perf map is fetched again at most this often. With 0, an early copy is only meant
	 * for the case that the guest dies. */
	uint64_t jit_interval;
};

/* Gets perf's records after the stream has had them. Each function may be NULL. */
struct vp_session_consumer {
	/* Comes first, once perf's header and the VMs are known. It may subscribe to the stream. */
	int (*begin)(void *context, struct vp_event_stream *stream, struct vp_error *err);
	int (*take_records)(void *context, struct vp_cursor records, struct vp_error *err);
	/* Gets the readings that the slower readers give a moment after a poll of the counters. */
	int (*take_reading)(void *context, const struct vp_reading *reading, struct vp_error *err);
	void *context;
	size_t max_bytes; /* about the most that one call should get, or 0 */
	bool needs_host;  /* the stream tracks the host's threads and maps */
};

struct vp_session;

/* Starts to follow the guests. With a fixed fleet it returns once they report, or have had their
 * time. The caller owns the result. */
struct vp_session *vp_session_start(const struct vp_session_setup *setup);
/* Ends perf, waits until every guest is as it was, and frees the session. It accepts NULL. */
void vp_session_free(struct vp_session *s);
VP_DEFINE_FREEP(vp_session)

/* Starts perf, whose samples then choose the files. */
int vp_session_start_perf(struct vp_session *s, const struct vp_perf_launch *launch,
			  const struct vp_session_consumer *consumer, struct vp_error *err);
/* Polls the counters as vp_poller_poll() does, and adds the reading to the session's series. The
 * caller frees the reading. */
struct vp_reading *vp_session_read_counters(struct vp_session *s, bool is_boundary);
/* Adds the slower readings that have come. Returns 1 if more are still to come. */
int vp_session_take_readings(struct vp_session *s, struct vp_error *err);
/* Frees what no sample from a little before that time on needs. It does so once in a few seconds,
 * and returns whether it did. */
bool vp_session_prune(struct vp_session *s, uint64_t needed_from);
/* Waits until every guest of a changing fleet is as it was. The next poll connects to them anew. */
int vp_session_leave(struct vp_session *s, struct vp_error *err);

/* These return parts of the session. perf is NULL until it is started, and the stream until perf's
 * header has come. The model is as vp_fleet_model() says. */
struct vp_fleet *vp_session_fleet(const struct vp_session *s);
struct vp_model *vp_session_model(const struct vp_session *s);
struct vp_counters *vp_session_counters(const struct vp_session *s);
struct vp_perf_record *vp_session_perf(const struct vp_session *s);
struct vp_event_stream *vp_session_stream(const struct vp_session *s);

/* The rest is for a fixed fleet. This starts the model on a recording's clock, and feeds it `count`
 * finished captures and all that the guests have reported. A model that was started before is kept
 * if it is on that clock, and is otherwise replaced. While guests are followed, an interrupt or the
 * timeout leaves the rest of their reports to the main loop. */
int vp_session_decode(struct vp_session *s, const struct vp_timebase *timebase,
		      const struct vp_capture_input *earlier, size_t count, struct vp_error *err);
/* Returns true if any guest is being followed, or may yet be. */
bool vp_session_is_active(const struct vp_session *s);
/* Follows the guests without samples, and fetches the files of all that runs. It ends after that
 * time, at an interrupt, or when no guest is left. */
int vp_session_follow(struct vp_session *s, uint64_t duration, struct vp_error *err);
/* Ends the following, fetches the files that are still wanted, and closes the capture. The workers
 * go on to leave their guests, which can take seconds, so the caller does well to use the capture
 * before it frees the session. */
int vp_session_finish(struct vp_session *s, struct vp_error *err);
/* Gives the model all the rest of the capture that vp_session_finish() has closed. */
int vp_session_decode_rest(struct vp_session *s, struct vp_error *err);

/* These two serve a consumer that reads a pipe of records itself, and names each sample as it
 * comes. They have the form of the hooks of a vp_guest_source and of an injection.
 *
 * The first waits a moment for what a location lacks: the guest's watermark, or its file's symbols.
 * It returns 1 if the location is worth finding again, and 0 if it is final. Deadlines count from
 * the sample's own time, so a slow guest delays the pipe by that much and no more. */
int vp_session_await_names(void *session, const struct vp_guest *guest,
			   const struct vp_location *location, uint64_t time, struct vp_error *err);
/* Feeds the model, and frees what no sample after `delivered` needs, in the model and in the
 * capture. Returns 1 if it has pruned the model. */
int vp_session_end_round(void *session, uint64_t delivered, struct vp_error *err);
