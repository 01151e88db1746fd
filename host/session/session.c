#include "host/session/session.h"

#include "host/perfdata/provenance.h"
#include "host/session/file_choice.h"

/* The fleet is polled at least this often, since deadlines pass without any news. */
#define POLL_INTERVAL (100 * VP_MS)
/* In a run without end nobody waits for a guest, and hundreds of workers would keep the loop awake.
 * So their news waits for the next poll. */
#define POLL_INTERVAL_WITHOUT_END (500 * VP_MS)
#define TIME_BETWEEN_WAKES (5 * VP_MS)
/* This is longer than the pause between two questions to qemu-ga. */
#define MIN_PATIENCE (4 * VP_SECOND)
#define JIT_INTERVAL (10 * VP_SECOND)
/* The other VMs are not kept waiting for longer. A guest that is later joins when it can. */
#define TIMEOUTS_TO_START VP_TIMEOUTS_FOR_A_PHASE

struct vp_session {
	struct vp_fleet *fleet;
	struct vp_handler *on_news, *on_reading;
	uint64_t timeout, jit_interval;
	uint64_t patience; /* for a watermark to pass a sample */
	bool is_endless, is_waiting, is_finished;
	bool was_active; /* before the model was last fed */

	struct vp_counters *counters;
	struct vp_file_choice *choice; /* NULL without a model, and once no more is fetched */
	struct vp_perf_record *perf;
	struct vp_event_stream *stream;
	struct vp_session_consumer consumer;
	struct vp_reader *header; /* perf's; NULL until it has come */
	struct vp_buffer early;	  /* the records that have come before the VMs were known */
};

static void send_request(const struct vp_guest *guest, const struct vp_fetch_request *request,
			 void *session)
{
	vp_fleet_fetch(((struct vp_session *)session)->fleet, guest, request);
}

static void forget_guest(void *session, const struct vp_guest *guest, bool is_leaving)
{
	struct vp_session *s = session;
	if (s->stream)
		vp_event_stream_forget_guest(s->stream, vp_guest_info(guest)->pid);
	if (s->choice && is_leaving)
		vp_file_choice_forget(s->choice, guest);
}

static void start_choice(struct vp_session *s)
{
	/* Each capture of a changing fleet has to hold its own symbols. */
	s->choice = vp_file_choice_new(&(struct vp_file_choice_setup){
		.fetcher = { .model = vp_session_model(s),
			     .jit_interval = s->jit_interval,
			     .offers_digests = !s->is_endless,
			     .send = send_request,
			     .context = s },
		.patience = s->patience,
		.is_endless = s->is_endless,
	});
}

static void drop_choice_and_stream(struct vp_session *s)
{
	g_clear_pointer(&s->choice, vp_file_choice_free);
	g_clear_pointer(&s->stream, vp_event_stream_free);
}

static int push(struct vp_session *s, struct vp_cursor records, struct vp_error *err)
{
	while (records.left) {
		struct vp_cursor batch = records;
		size_t limit = s->consumer.max_bytes;
		if (!limit || records.left <= limit)
			records.left = 0;
		for (struct vp_record record; records.left && batch.left - records.left <= limit;)
			vp_batch_next(&records, &record);
		batch.left -= records.left;
		VP_TRY(vp_event_stream_push(s->stream, batch, err));
		if (s->consumer.take_records)
			VP_TRY(s->consumer.take_records(s->consumer.context, batch, err));
	}
	uint64_t newest = vp_event_stream_rounds(s->stream)->newest;
	if (newest)
		vp_fleet_see_sample(s->fleet, NULL, newest, vp_now());
	return 0;
}

static int begin_stream(struct vp_session *s, struct vp_error *err)
{
	s->stream = vp_event_stream_new(
		s->header,
		&(struct vp_event_stream_setup){ .guests.model = vp_session_model(s),
						 .is_live = true,
						 .keeps_state = s->consumer.needs_host,
						 .ignores_host = !s->consumer.needs_host });
	vp_file_choice_subscribe(s->choice, s->stream);
	if (s->consumer.begin)
		VP_TRY(s->consumer.begin(s->consumer.context, s->stream, err));
	VP_AUTO_BUFFER early = s->early;
	s->early = (struct vp_buffer){ 0 };
	return push(s, vp_buffer_cursor(&early), err);
}

static int take_records(void *session, struct vp_reader *header, struct vp_cursor batch,
			struct vp_error *err)
{
	struct vp_session *s = session;
	if (s->stream)
		return push(s, batch, err);
	if (!s->header && !s->is_endless) {
		s->header = header;
		const struct vp_timebase timebase = vp_recording_timebase(header);
		int r = vp_session_decode(s, &timebase, NULL, 0, err);
		return r < 0 ? r : take_records(s, header, batch, err);
	}
	s->header = header;
	vp_buffer_put(&s->early, batch.at, batch.left);
	return vp_fleet_is_known(s->fleet) ? begin_stream(s, err) : 0;
}

/* Returns 1 if there is more to take in at once. */
static int take_in(struct vp_session *s, uint64_t now, struct vp_error *err)
{
	s->was_active = !s->is_endless && vp_session_is_active(s);
	int has_more = vp_fleet_poll(s->fleet, now, err);
	s->was_active |= has_more > 0;
	if (has_more >= 0 && s->choice && s->perf && vp_perf_record_is_unreadable(s->perf) &&
	    !s->is_endless)
		vp_file_choice_add_all(s->choice, true);
	if (has_more >= 0 && s->choice)
		vp_file_choice_poll(s->choice, now);
	return has_more;
}

static int take_in_all(struct vp_session *s, struct vp_error *err)
{
	int has_more = 1;
	while (has_more > 0)
		has_more = take_in(s, vp_now(), err);
	return has_more;
}

/* A guest that is still followed may send faster than it is decoded. The loop then does the rest.
 */
static int catch_up(struct vp_session *s, struct vp_error *err)
{
	const uint64_t deadline = vp_add_sat(vp_now(), s->timeout);
	while (vp_session_is_active(s)) {
		int has_more = take_in(s, vp_now(), err);
		if (has_more <= 0 || vp_interrupted() || vp_now() >= deadline)
			return MIN(has_more, 0);
	}
	return take_in_all(s, err);
}

int vp_session_take_readings(struct vp_session *s, struct vp_error *err)
{
	struct vp_poller *poller = vp_fleet_poller(s->fleet);
	for (;;) {
		VP_AUTO(vp_reading_freep) struct vp_reading *reading = vp_poller_take(poller);
		if (!reading)
			return vp_poller_is_pending(poller);
		vp_counters_add(s->counters, reading);
		if (s->stream && s->consumer.take_reading)
			VP_TRY(s->consumer.take_reading(s->consumer.context, reading, err));
	}
}

struct vp_reading *vp_session_read_counters(struct vp_session *s, bool is_boundary)
{
	struct vp_reading *reading = vp_fleet_read_counters(s->fleet, vp_now(), is_boundary);
	vp_counters_add(s->counters, reading);
	return reading;
}

static int on_reading(void *session, uint64_t now, struct vp_error *err)
{
	(void)now;
	int is_pending = vp_session_take_readings(session, err);
	return MIN(is_pending, 0);
}

static int on_news(void *session, uint64_t now, struct vp_error *err)
{
	struct vp_session *s = session;
	uint64_t next = now + (s->is_endless ? POLL_INTERVAL_WITHOUT_END : POLL_INTERVAL);
	vp_handler_set_time(s->on_news, next);
	int has_more = take_in(s, now, err);
	VP_TRY(has_more);
	bool can_wait = s->is_endless && !has_more && !s->is_waiting && vp_fleet_is_known(s->fleet);
	vp_handler_defer_wakes(s->on_news, can_wait ? next : now + TIME_BETWEEN_WAKES);
	if (has_more)
		vp_handler_wake(s->on_news);
	bool can_begin = s->is_endless && s->perf && s->header && vp_fleet_is_known(s->fleet);
	return can_begin && !s->stream ? begin_stream(s, err) : 0;
}

/* Guests must be left in order whatever fails meanwhile, so a failure only shows at the end. */
static int await_stage(struct vp_session *s, enum vp_stage stage, uint64_t deadline,
		       struct vp_error *err)
{
	int result = 0;
	struct vp_error later;
	s->is_waiting = true;
	vp_handler_defer_wakes(s->on_news, 0);
	for (uint64_t since = vp_now();;) {
		uint64_t until = vp_fleet_awaited_until(s->fleet, stage, since);
		if (MIN(until, deadline) <= vp_now())
			break;
		int r = vp_loop_turn(MIN(until, deadline), result < 0 ? &later : err);
		result = result < 0 ? result : MIN(r, 0);
	}
	s->is_waiting = false;
	int r = vp_fleet_reached(s->fleet, stage, result < 0 ? &later : err);
	return result < 0 ? result : r;
}

struct vp_session *vp_session_start(const struct vp_session_setup *setup)
{
	const uint64_t timeout = setup->fleet.options.timeout;
	struct vp_session *s = g_new(struct vp_session, 1);
	*s = (struct vp_session){
		.on_news = vp_handler_new(on_news, s),
		.on_reading = vp_handler_new(on_reading, s),
		.counters = vp_counters_new(),
		.timeout = timeout,
		.jit_interval = setup->jit_interval ? setup->jit_interval : JIT_INTERVAL,
		.patience = MAX(timeout / 2, MIN_PATIENCE),
		.is_endless = !setup->fleet.vms,
	};
	s->fleet = vp_fleet_new(&setup->fleet,
				&(struct vp_fleet_owner){ s->on_news, forget_guest, s });
	vp_handler_set_time(s->on_news, 0);
	vp_poller_set_handler(vp_fleet_poller(s->fleet), s->on_reading);
	/* Without a model, no poll can fail. */
	struct vp_error never;
	if (s->is_endless)
		start_choice(s);
	else
		await_stage(s, VP_STAGE_FOLLOWING, vp_now() + TIMEOUTS_TO_START * timeout, &never);
	return s;
}

int vp_session_leave(struct vp_session *s, struct vp_error *err)
{
	vp_fleet_ask(s->fleet, VP_STAGE_DRAINED);
	return await_stage(s, VP_STAGE_DONE, VP_FOREVER, err);
}

void vp_session_free(struct vp_session *s)
{
	if (!s)
		return;
	struct vp_error ignored;
	drop_choice_and_stream(s);
	g_clear_pointer(&s->perf, vp_perf_record_free);
	if (!s->is_endless)
		vp_session_finish(s, &ignored);
	vp_session_leave(s, &ignored);
	vp_fleet_free(s->fleet);
	vp_handler_free(s->on_news);
	vp_handler_free(s->on_reading);
	vp_counters_free(s->counters);
	vp_buffer_clear(&s->early);
	g_free(s);
}

int vp_session_start_perf(struct vp_session *s, const struct vp_perf_launch *launch,
			  const struct vp_session_consumer *consumer, struct vp_error *err)
{
	s->consumer = *consumer;
	return vp_perf_record_start(launch, take_records, s, &s->perf, err);
}

bool vp_session_prune(struct vp_session *s, uint64_t needed_from)
{
	bool has_pruned = vp_fleet_prune(s->fleet, needed_from);
	if (has_pruned)
		vp_counters_prune(s->counters, needed_from);
	if (s->stream)
		vp_event_stream_prune(s->stream, needed_from);
	return has_pruned;
}

struct vp_fleet *vp_session_fleet(const struct vp_session *s)
{
	return s->fleet;
}

struct vp_model *vp_session_model(const struct vp_session *s)
{
	return vp_fleet_model(s->fleet);
}

struct vp_counters *vp_session_counters(const struct vp_session *s)
{
	return s->counters;
}

struct vp_perf_record *vp_session_perf(const struct vp_session *s)
{
	return s->perf;
}

struct vp_event_stream *vp_session_stream(const struct vp_session *s)
{
	return s->stream;
}

int vp_session_decode(struct vp_session *s, const struct vp_timebase *timebase,
		      const struct vp_capture_input *earlier, size_t count, struct vp_error *err)
{
	if (vp_fleet_is_decoded_for(s->fleet, timebase))
		return 0;
	drop_choice_and_stream(s);
	int r = vp_fleet_decode(s->fleet, timebase, earlier, count, err);
	if (!s->is_finished)
		start_choice(s);
	return r < 0 ? r : s->is_finished ? take_in_all(s, err) : catch_up(s, err);
}

bool vp_session_is_active(const struct vp_session *s)
{
	return vp_fleet_awaited_until(s->fleet, VP_STAGE_STOPPED, 0);
}

int vp_session_follow(struct vp_session *s, uint64_t duration, struct vp_error *err)
{
	uint64_t deadline = vp_add_sat(vp_now(), duration);
	vp_file_choice_add_all(s->choice, true);
	while (vp_now() < deadline && !vp_interrupted() && vp_session_is_active(s)) {
		VP_TRY(vp_loop_turn(deadline, err));
		vp_session_prune(s, vp_now());
	}
	return 0;
}

static int fetch_last_files(struct vp_session *s, struct vp_error *err)
{
	if (s->perf && !vp_perf_record_read_rest(s->perf))
		vp_file_choice_add_all(s->choice, true);
	VP_TRY(take_in_all(s, err));
	while (!vp_file_choice_finish(s->choice, vp_now()))
		VP_TRY(vp_loop_turn(vp_now() + POLL_INTERVAL, err));
	return 0;
}

int vp_session_finish(struct vp_session *s, struct vp_error *err)
{
	if (s->is_finished)
		return 0;
	struct vp_error later;
	vp_fleet_ask(s->fleet, VP_STAGE_STOPPED);
	int r = await_stage(s, VP_STAGE_STOPPED, VP_FOREVER, err);
	if (r == 0 && s->choice)
		r = fetch_last_files(s, err);
	s->is_finished = true;
	drop_choice_and_stream(s);
	g_clear_pointer(&s->perf, vp_perf_record_free);
	vp_fleet_ask(s->fleet, VP_STAGE_DRAINED);
	int closed = await_stage(s, VP_STAGE_DRAINED, VP_FOREVER, r < 0 ? &later : err);
	return r < 0 ? r : closed;
}

int vp_session_decode_rest(struct vp_session *s, struct vp_error *err)
{
	return vp_live_capture_read_rest(vp_fleet_capture(s->fleet), err);
}

/* Returns whether it is still worth waiting for the symbols of a location's file. However many
 * files a slow guest has, its samples are not held up past their deadline. */
static bool awaits_symbols(struct vp_session *s, const struct vp_guest *guest,
			   const struct vp_location *location, uint64_t time)
{
	const struct vp_fetcher *fetcher = vp_file_choice_fetcher(s->choice);
	const struct vp_dso *dso = vp_location_dso(location);
	if (!dso || !vp_fetcher_lacks(fetcher, dso, time))
		return false;
	uint64_t now = vp_now();
	vp_file_choice_add(s->choice, guest, location, time);
	return vp_fleet_see_sample(s->fleet, NULL, time, now) <
		       (int64_t)(s->timeout + s->patience) &&
	       now < vp_add_sat(vp_fetcher_asked_at(fetcher, dso), s->timeout);
}

static bool awaits_watermark(struct vp_session *s, const struct vp_guest *guest, uint64_t time)
{
	int64_t age = vp_fleet_see_sample(s->fleet, guest, time, vp_now());
	return age >= -(int64_t)VP_SECOND && age <= (int64_t)s->patience;
}

int vp_session_await_names(void *session, const struct vp_guest *guest,
			   const struct vp_location *location, uint64_t time, struct vp_error *err)
{
	struct vp_session *s = session;
	bool is_early = location->is_early;
	if (!(is_early ? awaits_watermark(s, guest, time)
		       : awaits_symbols(s, guest, location, time)) ||
	    vp_interrupted() || !s->was_active)
		return 0;
	/* What is awaited may have come while the loop was not turned. */
	uint64_t watermark = vp_guest_info(guest)->known.until;
	VP_TRY(take_in(s, vp_now(), err));
	if (s->was_active && (!is_early || vp_guest_info(guest)->known.until == watermark))
		VP_TRY(vp_loop_turn(vp_now() + POLL_INTERVAL, err));
	return 1;
}

int vp_session_end_round(void *session, uint64_t delivered, struct vp_error *err)
{
	struct vp_session *s = session;
	bool has_pruned = vp_session_prune(s, delivered);
	VP_TRY(take_in(s, vp_now(), err));
	/* A pipe can run for weeks, and nothing reads its capture afterwards. */
	vp_live_capture_drop_read(vp_fleet_capture(s->fleet));
	return has_pruned;
}
