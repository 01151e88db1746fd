#include "host/source/agent_client.h"

#include "common/messages.h"
#include "host/source/clock_probe.h"

#define MIB (1ULL << 20)
#define LAST_AGENT_TYPE 0x1ff
#define GREETING_INTERVAL (250 * VP_MS)
#define HELLO_INTERVAL VP_SECOND
#define SILENCE (2 * VP_SECOND)
#define MAX_JUNK (64 * MIB)
#define JUNK_PERIOD (60 * VP_SECOND)
#define FETCHES_AHEAD 4
/* Most are for one function, so their time is that of the round trip. */
#define TEXTS_AHEAD 32
/* Each MiB of files buys a second, so that a large file passes and a trickle does not. */
#define MAX_BOUGHT_SECONDS 4096

struct open_fetch {
	uint32_t file;
	uint64_t sent_at;
};

/* What holds from one WELCOME to the next. */
struct session {
	bool welcomed, start_sent, started, stop_sent, stopped;
	bool must_renew, has_just_reported;
	uint64_t renew_by;
	struct vp_clock_probe clock;
	struct vp_start_progress progress;
	uint64_t kallsyms_bytes, file_bytes;
	unsigned fetches_open, texts_open, fetches_done;
	struct open_fetch fetches[FETCHES_AHEAD]; /* oldest first */
};

struct vp_agent_client {
	struct vp_source_context *context;
	struct vp_transport *transport;
	struct vp_deframer *input;
	uint32_t nonce;
	uint64_t opened_at, heard_at, hello_at, junk_since;
	struct session session;
	struct vp_tsc_clock *tsc; /* NULL where the TSC is of no use */
};

/* The agent answers a HELLO with a new nonce by a new session, and the frames of the last are
 * skipped.
 */
static void pick_nonce(struct vp_agent_client *c)
{
	c->nonce = (uint32_t)g_random_int_range(1, INT32_MAX);
	vp_deframer_free(c->input);
	c->input = vp_deframer_new(VP_FRAME_MAX, c->nonce);
	vp_deframer_tolerate(c->input, MAX_JUNK);
	c->opened_at = c->junk_since = vp_now();
	c->hello_at = 0;
	c->session = (struct session){ 0 };
}

struct vp_agent_client *vp_agent_client_new(struct vp_transport *transport,
					    struct vp_source_context *context)
{
	struct vp_agent_client *c = g_new0(struct vp_agent_client, 1);
	c->context = context;
	c->transport = transport;
	pick_nonce(c);
	if (context->options.follow && vp_tsc_is_stable())
		c->tsc = vp_tsc_clock_new(context->vm->kvm_directory);
	return c;
}

static int broke(struct vp_failure *failure)
{
	return vp_fail(failure, VP_RETRY, "the connection to its agent broke");
}

/* `payload` may be NULL. */
static int request(struct vp_agent_client *c, uint16_t type, const struct vp_buffer *payload,
		   struct vp_failure *failure)
{
	VP_AUTO_BUFFER bytes = { 0 };
	/* Completes whatever half of a request an earlier host left with the agent. */
	if (type == VP_MSG_HELLO)
		vp_buffer_zeros(&bytes, VP_FRAME_HEADER_SIZE + VP_REQUEST_MAX);
	vp_frame_pack(&bytes, type, c->nonce, payload ? payload->data : NULL,
		      payload ? payload->len : 0);
	uint64_t deadline = vp_now() + (type == VP_MSG_BYE ? 0 : c->context->options.timeout);
	for (size_t done = 0; done < bytes.len;) {
		int n = c->transport->send(c->transport, bytes.data + done, bytes.len - done,
					   deadline);
		if (n < 0)
			return broke(failure);
		if (n == 0 && vp_now() >= deadline)
			return vp_fail(failure, VP_RETRY, "its agent takes no requests");
		done += (size_t)n;
	}
	return 0;
}

void vp_agent_client_free(struct vp_agent_client *c)
{
	if (!c)
		return;
	struct vp_failure ignored;
	if (c->heard_at)
		request(c, VP_MSG_BYE, NULL, &ignored);
	vp_transport_free(c->transport);
	vp_deframer_free(c->input);
	vp_tsc_clock_free(c->tsc);
	g_free(c);
}

static int on_welcome(struct vp_agent_client *c, struct vp_cursor payload,
		      struct vp_failure *failure)
{
	struct vp_welcome welcome;
	if (!vp_welcome_decode(&payload, &welcome) || !welcome.version)
		return vp_fail(failure, VP_DISCARD, "it sent a malformed WELCOME message");
	c->context->history->agent_is_too_old = !(welcome.features & VP_AGENT_SERVES_EARLY);
	if (c->context->history->agent_is_too_old)
		return vp_fail(failure, VP_DEGRADE, VP_AGENT_TOO_OLD);
	vp_source_claim(c->context);
	vp_setup_time_begin(c->context->setup_time);
	c->session = (struct session){
		.welcomed = true,
		.clock = { .capture = c->context->capture, .vm = c->context->number },
	};
	return 0;
}

static bool is_piece_of_file(uint16_t type)
{
	return type == VP_MSG_SYMBOLS || type == VP_MSG_CODE_LOADS || type == VP_MSG_BINARY;
}

static void note_message(struct session *s, uint16_t type, struct vp_cursor payload)
{
	s->started |= type == VP_MSG_STARTED && s->start_sent;
	s->stopped |= type == VP_MSG_STOPPED;
	s->has_just_reported |= type == VP_MSG_HEARTBEAT;
	if (type == VP_MSG_KALLSYMS)
		s->kallsyms_bytes += payload.left;
	if (is_piece_of_file(type) || type == VP_MSG_TEXT)
		s->file_bytes += payload.left;
	if (type == VP_MSG_SWITCHES)
		s->clock.switch_bytes += payload.left;
	if (type == VP_MSG_PROGRESS)
		vp_start_progress_decode(&payload, &s->progress);
	if (type == VP_MSG_TEXT) {
		s->texts_open--;
		s->fetches_done++;
	}
}

/* The agent read the file after the request was sent, so a perf map is at least that new.
 */
static void store_answer(struct vp_agent_client *c, const struct vp_frame *frame,
			 struct vp_cursor payload)
{
	struct session *s = &c->session;
	uint32_t file = vp_cursor_le32(&payload);
	unsigned at = 0;
	while (at + 1 < s->fetches_open && s->fetches[at].file != file)
		at++;
	vp_capture_put_asked(c->context->capture, c->context->number, s->fetches[at].sent_at);
	vp_capture_put_frame(c->context->capture, c->context->number, frame);
	memmove(&s->fetches[at], &s->fetches[at + 1],
		(--s->fetches_open - at) * sizeof(*s->fetches));
	s->fetches_done++;
}

static int on_frame(struct vp_agent_client *c, const struct vp_frame *frame,
		    struct vp_failure *failure)
{
	const struct vp_source_context *context = c->context;
	struct session *s = &c->session;
	struct vp_cursor payload;
	if (vp_deframer_unpack(c->input, frame, &payload, &failure->error) < 0)
		return vp_failure_set(failure, VP_DISCARD);
	c->heard_at = vp_now();
	VP_TRY(vp_rate_limits_charge(context->limits, frame->type, payload.left, c->heard_at,
				     failure));
	vp_watchdog_feed(context->watchdog);
	if (frame->type == VP_MSG_WELCOME)
		VP_TRY(on_welcome(c, payload, failure));
	if (!s->welcomed || frame->type < VP_MSG_WELCOME || frame->type > LAST_AGENT_TYPE)
		return 0;
	if (frame->type == VP_MSG_PONG)
		vp_clock_probe_on_pong(&s->clock, payload);
	else if (frame->type == VP_MSG_PTP)
		vp_clock_probe_on_ptp(&s->clock, payload);
	else if (frame->type == VP_MSG_TSC)
		vp_clock_probe_on_tsc(&s->clock, c->tsc, payload);
	else if ((is_piece_of_file(frame->type) || frame->type == VP_MSG_FETCHED) &&
		 !s->fetches_open)
		return vp_fail(failure, VP_DISCARD, "it sent a file that was not asked for");
	else if (frame->type == VP_MSG_TEXT && !s->texts_open)
		return vp_fail(failure, VP_DISCARD, "it sent kernel text that was not asked for");
	else if (frame->type == VP_MSG_FETCHED)
		store_answer(c, frame, payload);
	else
		vp_capture_put_frame(context->capture, context->number, frame);
	note_message(s, frame->type, payload);
	if (frame->type == VP_MSG_STARTED)
		vp_setup_time_end(context->setup_time);
	return 0;
}

static int take_in(struct vp_agent_client *c, uint64_t deadline, int wake_fd,
		   struct vp_failure *failure)
{
	uint8_t bytes[1 << 16];
	int n = c->transport->receive(c->transport, bytes, sizeof(bytes), deadline, wake_fd);
	if (n < 0)
		return broke(failure);
	if (vp_now() - c->junk_since > JUNK_PERIOD) {
		c->junk_since = vp_now();
		vp_deframer_tolerate(c->input, MAX_JUNK);
	}
	vp_deframer_feed(c->input, bytes, (size_t)n);
	int r = 0;
	vp_capture_begin_batch(c->context->capture);
	for (struct vp_frame frame; r == 0 && vp_deframer_next(c->input, &frame);)
		r = on_frame(c, &frame, failure);
	vp_capture_end_batch(c->context->capture);
	VP_TRY(r);
	vp_deframer_shrink(c->input);
	if (vp_deframer_gave_up(c->input))
		return vp_fail(failure, VP_DROP,
			       "it is past the limit of %llu MiB a minute of bytes that are no "
			       "frames, so only what it had sent before is used",
			       MAX_JUNK / MIB);
	return 0;
}

/* Takes in what comes while somebody is waiting for it. */
static int await(struct vp_agent_client *c, struct vp_failure *failure)
{
	VP_TRY(vp_watchdog_check(c->context->watchdog, failure));
	return take_in(c, vp_now() + VP_WATCHDOG_TICK, c->context->wake_fd, failure);
}

static int say_hello(struct vp_agent_client *c, uint64_t interval, struct vp_failure *failure)
{
	uint64_t waited = vp_now() - MAX(c->heard_at, c->opened_at);
	if (vp_now() - c->hello_at < vp_repeat_interval(interval, waited))
		return 0;
	c->hello_at = vp_now();
	VP_AUTO_BUFFER payload = { 0 };
	vp_hello_encode(VP_PROTOCOL_VERSION, &payload);
	return request(c, VP_MSG_HELLO, &payload, failure);
}

int vp_agent_client_greet(struct vp_agent_client *c, struct vp_failure *failure)
{
	VP_TRY(say_hello(c, GREETING_INTERVAL, failure));
	VP_TRY(await(c, failure));
	return c->session.welcomed;
}

static int ping(struct vp_agent_client *c, struct vp_failure *failure)
{
	uint64_t token = vp_clock_probe_next_ping(&c->session.clock);
	if (!token)
		return 0;
	VP_AUTO_BUFFER payload = { 0 };
	vp_ping_encode(token, &payload);
	return request(c, VP_MSG_PING, &payload, failure);
}

/* The clock comes first, since the times in the snapshot mean nothing without it. */
static int put_to_work(struct vp_agent_client *c, struct vp_failure *failure)
{
	if (!c->session.clock.stored.host_time)
		return ping(c, failure);
	const struct vp_collect_options *options = &c->context->options;
	const struct vp_wants wants = vp_source_wants(c->context);
	struct vp_start start = { .stack_hz = wants.stack_hz };
	if (options->follow)
		start.flags =
			VP_START_FOLLOW | (wants.tasks ? VP_START_TASKS | VP_START_FETCH_EARLY : 0);
	if (options->is_endless && !wants.stack_hz)
		start.flags |= VP_START_SLOW;
	VP_AUTO_BUFFER payload = { 0 };
	vp_start_encode(&start, &payload);
	c->session.start_sent = true;
	vp_source_offer_text(c->context, VP_KERNEL_TEXT_OK);
	return request(c, VP_MSG_START, &payload, failure);
}

int vp_agent_client_start(struct vp_agent_client *c, struct vp_failure *failure)
{
	struct vp_watchdog *watchdog = c->context->watchdog;
	const struct session *s = &c->session;
	unsigned phases_begun = 0;
	vp_watchdog_begin(watchdog, "reading its kernel's symbols", 2);
	while (!s->started) {
		if (!s->start_sent)
			VP_TRY(put_to_work(c, failure));
		/* Each phase begins once, so that a guest cannot buy time by going back and forth.
		 */
		if (s->progress.phase == VP_PHASE_PROCESSES && !phases_begun) {
			vp_watchdog_begin(watchdog, "listing its processes", 2);
			phases_begun++;
		} else if (s->progress.phase == VP_PHASE_KERNEL && phases_begun == 1) {
			vp_watchdog_begin(watchdog, "reading its kernel's symbols", 2);
			phases_begun++;
		}
		if (s->progress.phase == VP_PHASE_KERNEL || s->progress.phase == VP_PHASE_PROCESSES)
			vp_watchdog_count(watchdog, s->progress.done, 0,
					  s->progress.phase == VP_PHASE_PROCESSES ? "processes"
										  : "symbols");
		else if (s->kallsyms_bytes)
			vp_watchdog_count(watchdog, s->kallsyms_bytes, 0, VP_UNIT_BYTES);
		VP_TRY(await(c, failure));
	}
	return 0;
}

static int ask_for_text(struct vp_agent_client *c, const struct vp_fetch_request *text,
			struct vp_failure *failure)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_text_request_encode(&(struct vp_text_request){ text->text_start, text->text_size },
			       &payload);
	c->session.texts_open++;
	return request(c, VP_MSG_FETCH_TEXT, &payload, failure);
}

/* Only a few are sent ahead, so that a hot file which is found later can still go first. */
static int send_fetches(struct vp_agent_client *c, struct vp_failure *failure)
{
	const struct vp_source_context *context = c->context;
	struct session *s = &c->session;
	struct vp_fetch_request next;
	while (s->started && s->fetches_open < FETCHES_AHEAD && s->texts_open < TEXTS_AHEAD &&
	       vp_rate_limits_allow_fetch(context->limits, vp_now()) &&
	       vp_fetch_queue_take(context->fetches, &next)) {
		if (next.text_size) {
			VP_TRY(ask_for_text(c, &next, failure));
			continue;
		}
		struct vp_fetch fetch = { .file = next.file,
					  .whole = vp_source_wants(context).binaries,
					  .has_digest = next.has_digest };
		memcpy(fetch.digest.bytes, next.digest, sizeof(fetch.digest.bytes));
		VP_AUTO_BUFFER payload = { 0 };
		vp_fetch_encode(&fetch, &payload);
		s->fetches[s->fetches_open] = (struct open_fetch){ next.file, vp_now() };
		VP_TRY(request(c, VP_MSG_FETCH, &payload, failure));
		s->fetches_open++;
	}
	return 0;
}

uint64_t vp_agent_client_silence(const struct vp_agent_client *c)
{
	return vp_now() - c->heard_at;
}

void vp_agent_client_renew(struct vp_agent_client *c)
{
	c->session.must_renew = c->session.welcomed;
	c->session.has_just_reported = false;
	c->session.renew_by = vp_now() + SILENCE;
}

int vp_agent_client_poll(struct vp_agent_client *c, struct vp_failure *failure)
{
	const struct session *s = &c->session;
	/* What the agent has not reported yet is lost, which is least just after a heartbeat. */
	if (s->must_renew && (s->has_just_reported || vp_now() >= s->renew_by))
		pick_nonce(c);
	uint64_t deadline = vp_now() + HELLO_INTERVAL;
	/* A paused guest's agent ignores a HELLO when it wakes, and a rebooted guest's answers it.
	 */
	if (!s->welcomed || vp_agent_client_silence(c) > SILENCE) {
		VP_TRY(say_hello(c, HELLO_INTERVAL, failure));
	} else if (!s->start_sent) {
		VP_TRY(put_to_work(c, failure));
	} else if (s->started) {
		VP_TRY(ping(c, failure));
		deadline = MIN(deadline, vp_clock_probe_due_at(&s->clock));
	}
	VP_TRY(send_fetches(c, failure));
	return take_in(c, deadline, c->context->wake_fd, failure);
}

int vp_agent_client_stop(struct vp_agent_client *c, struct vp_failure *failure)
{
	struct session *s = &c->session;
	/* An agent that has only just come back was never put to work, and would not answer. */
	if (!s->start_sent)
		return 0;
	vp_watchdog_begin(c->context->watchdog, "waiting for its agent to finish", 1);
	s->stop_sent = true;
	VP_TRY(request(c, VP_MSG_STOP, NULL, failure));
	while (s->stop_sent && !s->stopped) {
		VP_TRY(send_fetches(c, failure));
		int r = await(c, failure);
		if (r < 0)
			return failure->recovery == VP_RETRY
				       ? vp_error_prefix(&failure->error, r,
							 "the VM may be paused or have rebooted")
				       : r;
	}
	return 0;
}

int vp_agent_client_fetch(struct vp_agent_client *c, struct vp_failure *failure)
{
	struct vp_watchdog *watchdog = c->context->watchdog;
	struct session *s = &c->session;
	s->file_bytes = s->fetches_done = 0;
	for (bool begun = false; s->stopped; begun = true) {
		VP_TRY(send_fetches(c, failure));
		unsigned open = s->fetches_open + s->texts_open;
		unsigned left = open + vp_fetch_queue_length(c->context->fetches);
		if (!left)
			break;
		if (!begun)
			vp_watchdog_begin(watchdog,
					  c->context->options.whole_files
						  ? "fetching its programs and kernel text"
						  : "fetching the symbols of its programs",
					  2);
		/* With nothing asked, it is the host that holds back. */
		if (!open)
			vp_watchdog_feed(watchdog);
		vp_watchdog_count(watchdog, s->fetches_done, s->fetches_done + left,
				  c->context->options.whole_files ? "pieces" : "files");
		vp_watchdog_extend(watchdog,
				   MIN(s->file_bytes / MIB, MAX_BOUGHT_SECONDS) * VP_SECOND);
		VP_TRY(await(c, failure));
	}
	return 0;
}
