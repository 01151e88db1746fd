#include "host/source/conversation.h"

#include "common/messages.h"
#include "host/source/clock_probe.h"

#define MOMENT (50 * VP_MS)
#define HELLO_INTERVAL VP_SECOND
#define SILENCE (2 * VP_SECOND)
#define MAX_JUNK (64 * VP_MIB)
#define EVENT_BYTES_AT_ONCE (64 * VP_MIB)
#define EVENT_BYTES_A_SECOND (16 * VP_MIB)
#define TIMEOUTS_TO_START 6
#define TIMEOUTS_TO_STOP 3
#define TIMEOUTS_FOR_ALL_FILES 12
#define FETCHES_AHEAD 8

struct vp_conversation {
	struct vp_conversation_setup setup;
	struct vp_channel *channel;
	struct vp_deframer *input;
	struct vp_clock_probe clock;
	uint32_t nonce;
	uint64_t heard_at, hello_at, received;
	bool welcomed, start_sent, started, stopped;
	unsigned fetches_open;
};

struct vp_conversation *vp_conversation_new(struct vp_channel *channel,
					    const struct vp_conversation_setup *setup)
{
	struct vp_conversation *c = g_new0(struct vp_conversation, 1);
	c->setup = *setup;
	c->channel = channel;
	c->nonce = (uint32_t)g_random_int_range(1, INT32_MAX);
	c->input = vp_deframer_new(VP_FRAME_MAX, c->nonce);
	vp_deframer_tolerate(c->input, MAX_JUNK);
	return c;
}

static int channel_failed(int result, struct vp_error *err)
{
	return result == -EPIPE ? vp_error_set(err, EPIPE, "the connection to its agent broke")
				: vp_error_set(err, ETIMEDOUT, "its agent takes no requests");
}

static int request(struct vp_conversation *c, uint16_t type, const void *payload, size_t len,
		   struct vp_error *err)
{
	VP_AUTO_BUFFER bytes = { 0 };
	/* Completes whatever half of a request an earlier host left with the agent. */
	if (type == VP_MSG_HELLO)
		vp_buffer_zeros(&bytes, VP_FRAME_HEADER_SIZE + VP_REQUEST_MAX);
	vp_frame_pack(&bytes, type, c->nonce, payload, len);
	int r = c->channel->send(c->channel, bytes.data, bytes.len,
				 vp_now() + (type == VP_MSG_BYE ? 0 : c->setup.timeout));
	return r < 0 ? channel_failed(r, err) : 0;
}

void vp_conversation_free(struct vp_conversation *c)
{
	if (!c)
		return;
	struct vp_error ignored;
	if (c->welcomed)
		request(c, VP_MSG_BYE, NULL, 0, &ignored);
	vp_channel_free(c->channel);
	vp_deframer_free(c->input);
	g_free(c);
}

static int charge(struct vp_conversation *c, uint16_t type, size_t len, struct vp_error *err)
{
	struct vp_allowance *a = c->setup.allowance;
	VP_TRY(vp_budget_charge(&a->budget, type, len, err));
	if (a->budget.spent[VP_BUDGET_EVENTS] >
	    EVENT_BYTES_AT_ONCE + (vp_now() - a->since) / VP_SECOND * EVENT_BYTES_A_SECOND)
		return vp_past_limit("MiB of events a second", EVENT_BYTES_A_SECOND / VP_MIB, err);
	return 0;
}

static int on_welcome(struct vp_conversation *c, struct vp_cursor payload, struct vp_error *err)
{
	struct vp_welcome welcome;
	if (!vp_welcome_decode(&payload, &welcome) || !welcome.version)
		return vp_error_set(err, EBADMSG, "it sent a malformed WELCOME message");
	vp_fetch_queue_next_connection(c->setup.fetches);
	c->welcomed = true;
	c->start_sent = c->started = c->stopped = false;
	c->clock = (struct vp_clock_probe){ .capture = c->setup.capture, .vm = c->setup.vm };
	return 0;
}

static int on_frame(struct vp_conversation *c, const struct vp_frame *frame, struct vp_error *err)
{
	struct vp_cursor payload;
	VP_TRY(vp_deframer_unpack(c->input, frame, &payload, err));
	VP_TRY(charge(c, frame->type, payload.left, err));
	c->heard_at = vp_now();
	if (frame->type == VP_MSG_WELCOME)
		VP_TRY(on_welcome(c, payload, err));
	if (!c->welcomed || frame->type < VP_MSG_WELCOME || frame->type > 0x1ff)
		return 0;
	if (frame->type == VP_MSG_PONG)
		vp_clock_probe_on_pong(&c->clock, payload);
	else if (frame->type == VP_MSG_PTP)
		vp_clock_probe_on_ptp(&c->clock, payload);
	else if (frame->type >= VP_MSG_SYMBOLS && frame->type <= VP_MSG_FETCHED && !c->fetches_open)
		return vp_error_set(err, EBADMSG, "it sent a file that was not asked for");
	else
		vp_capture_put_frame(c->setup.capture, c->setup.vm, frame);
	c->started |= frame->type == VP_MSG_STARTED;
	c->stopped |= frame->type == VP_MSG_STOPPED;
	c->fetches_open -= frame->type == VP_MSG_FETCHED;
	return 0;
}

static int take_in(struct vp_conversation *c, struct vp_error *err)
{
	uint8_t bytes[1 << 16];
	int n = c->channel->receive(c->channel, bytes, sizeof(bytes), vp_now() + MOMENT);
	if (n < 0)
		return channel_failed(n, err);
	c->received += (uint64_t)n;
	vp_deframer_feed(c->input, bytes, (size_t)n);
	for (struct vp_frame frame; vp_deframer_next(c->input, &frame);)
		VP_TRY(on_frame(c, &frame, err));
	if (n)
		c->setup.on_growth(c->setup.context);
	return vp_deframer_gave_up(c->input)
		       ? vp_past_limit("MiB of bytes that are no frames", MAX_JUNK / VP_MIB, err)
		       : 0;
}

static int say_hello(struct vp_conversation *c, struct vp_error *err)
{
	static const uint16_t version = VP_PROTOCOL_VERSION;
	if (vp_now() - c->hello_at < HELLO_INTERVAL)
		return 0;
	c->hello_at = vp_now();
	return request(c, VP_MSG_HELLO, &version, sizeof(version), err);
}

static int ping(struct vp_conversation *c, struct vp_error *err)
{
	return vp_clock_probe_ping_is_due(&c->clock) ? request(c, VP_MSG_PING, &c->clock.ping_sent,
							       sizeof(c->clock.ping_sent), err)
						     : 0;
}

static int check_time(uint64_t deadline, const char *awaited, struct vp_error *err)
{
	if (vp_interrupted())
		return vp_error_set(err, EINTR, "interrupted while waiting for %s", awaited);
	return vp_now() > deadline
		       ? vp_error_set(err, ETIMEDOUT,
				      "timed out waiting for %s (--timeout allows more)", awaited)
		       : 0;
}

int vp_conversation_greet(struct vp_conversation *c, uint64_t limit_ns, struct vp_error *err)
{
	for (uint64_t deadline = vp_now() + limit_ns; !c->welcomed;) {
		VP_TRY(check_time(deadline, "an agent to answer", err));
		VP_TRY(say_hello(c, err));
		VP_TRY(take_in(c, err));
	}
	return 0;
}

static int measure_clock(struct vp_conversation *c, struct vp_error *err)
{
	vp_clock_probe_start_burst(&c->clock);
	for (uint64_t deadline = vp_now() + c->setup.timeout; c->clock.pings_left;) {
		VP_TRY(check_time(deadline, "its agent's clock", err));
		VP_TRY(ping(c, err));
		VP_TRY(take_in(c, err));
	}
	return 0;
}

int vp_conversation_start(struct vp_conversation *c, struct vp_error *err)
{
	VP_TRY(measure_clock(c, err));
	const uint32_t start[] = { c->setup.start_flags, c->setup.stack_hz };
	VP_TRY(request(c, VP_MSG_START, start, sizeof(start), err));
	c->start_sent = true;
	for (uint64_t deadline = vp_now() + TIMEOUTS_TO_START * c->setup.timeout;
	     !c->started && c->start_sent;) {
		VP_TRY(check_time(MIN(deadline, c->heard_at + 2 * c->setup.timeout),
				  "its kernel's symbols", err));
		VP_TRY(take_in(c, err));
	}
	return 0;
}

int vp_conversation_listen(struct vp_conversation *c, struct vp_error *err)
{
	if (!c->start_sent)
		return vp_conversation_start(c, err);
	/* A paused guest's agent ignores this when it wakes, and a rebooted guest's answers it. */
	VP_TRY(vp_now() - c->heard_at > SILENCE ? say_hello(c, err) : ping(c, err));
	return take_in(c, err);
}

int vp_conversation_stop(struct vp_conversation *c, struct vp_error *err)
{
	/* An agent that has only just come back was never put to work, and would not answer. */
	if (!c->start_sent)
		return 0;
	VP_TRY(request(c, VP_MSG_STOP, NULL, 0, err));
	uint64_t began = vp_now();
	c->heard_at = began;
	while (!c->stopped) {
		VP_TRY(check_time(MIN(c->heard_at + c->setup.timeout,
				      began + TIMEOUTS_TO_STOP * c->setup.timeout),
				  "its agent to finish; the VM may be paused or have rebooted",
				  err));
		VP_TRY(take_in(c, err));
	}
	return 0;
}

int vp_conversation_fetch(struct vp_conversation *c, const GArray *files, bool whole,
			  struct vp_error *err)
{
	uint64_t began = c->heard_at = vp_now();
	c->received = 0;
	for (guint next = 0; next < files->len || c->fetches_open;) {
		for (; next < files->len && c->fetches_open < FETCHES_AHEAD;
		     next++, c->fetches_open++) {
			uint8_t message[5] = { [4] = whole };
			vp_store(message, g_array_index(files, uint32_t, next), 4);
			VP_TRY(request(c, VP_MSG_FETCH, message, sizeof(message), err));
		}
		/* Bytes buy time, so that a large file passes and a trickle does not. */
		uint64_t for_all = began + TIMEOUTS_FOR_ALL_FILES * c->setup.timeout +
				   c->received / VP_MIB * VP_SECOND;
		VP_TRY(check_time(MIN(c->heard_at + 2 * c->setup.timeout, for_all),
				  "the symbols of its programs", err));
		VP_TRY(take_in(c, err));
	}
	return 0;
}
