/* The source for a guest that a `monitor` or `top` follows. It is the client of relay.h. */
#include "common/messages.h"
#include "host/source/relay.h"
#include "host/source/table.h"
#include "host/vm/lock.h"

#define ACCESS_METHOD "the monitor or top that follows it"
#define FETCHES_AHEAD 32
#define OWNER_IS_STALLED (5 * VP_RELAY_ALIVE_INTERVAL)

struct open_request {
	uint64_t key; /* a file's number, or an address in the kernel */
	uint64_t sent_at;
};

struct client {
	struct vp_source_context *context;
	struct vp_wants wants, wants_at_open;
	struct vp_transport *transport;
	struct vp_deframer *input;
	uint32_t owner; /* its pid */
	uint64_t heard_at;
	uint64_t all_heartbeats;
	bool has_history, said_stalled, has_stopped;
	bool has_access_method, owner_lacks_agent;

	/* These describe the guest's present session. */
	GHashTable *open_requests;
	uint64_t asked_at; /* the time at which the owner asked for the file of the next FETCHED */
	struct vp_heartbeat last_beat;
	bool has_heartbeat, has_text_offer;
};

static struct vp_probe probe(const struct vp_vm *vm, const struct vp_domain_facts *facts,
			     const struct vp_collect_options *options)
{
	(void)facts, (void)options;
	if (!vp_vm_is_served(vm))
		return (struct vp_probe){ .availability = VP_NOT_RUNNING,
					  .reason = "no other virt-perf follows it" };
	return (struct vp_probe){ .availability = VP_AVAILABLE,
				  .reason = ACCESS_METHOD,
				  .steps = "ask the virt-perf that follows it." };
}

static void close_client(void *state)
{
	struct client *c = state;
	vp_transport_free(c->transport);
	vp_deframer_free(c->input);
	g_hash_table_unref(c->open_requests);
	g_free(c);
}

static int owner_has_ended(struct vp_failure *failure)
{
	return vp_fail(failure, VP_RETRY, "the other virt-perf has stopped following it");
}

/* So few requests are open at a time that the socket always has room. A request that is lost all
 * the same means that the owner has gone, which the next read shows. */
static void request(struct client *c, uint16_t type, const struct vp_buffer *payload)
{
	VP_AUTO_BUFFER bytes = { 0 };
	vp_frame_pack(&bytes, type, 0, payload->data, payload->len);
	c->transport->send(c->transport, bytes.data, bytes.len, 0);
}

static int open_client(struct vp_source_context *context, void **state, struct vp_failure *failure)
{
	int fd = vp_vm_connect_to_owner(context->vm);
	if (fd < 0)
		return owner_has_ended(failure);
	struct client *c = g_new(struct client, 1);
	*c = (struct client){
		.context = context,
		.wants = vp_source_wants(context),
		.transport = vp_transport_on_socket(fd),
		.input = vp_deframer_new(VP_FRAME_MAX, 0),
		.owner = vp_vm_lock_peer(fd),
		.heard_at = vp_now(),
		.open_requests = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
	};
	/* What follows a lost frame could give wrong names. */
	vp_deframer_tolerate(c->input, 0);
	c->wants_at_open = c->wants;
	/* The owner would start in the guest whatever this run asks for. */
	const struct vp_wants asked =
		context->options.touches_no_guest ? (struct vp_wants){ 0 } : c->wants;
	VP_AUTO_BUFFER payload = { 0 };
	vp_buffer_le32(&payload, (asked.tasks ? VP_JOIN_TASKS : 0) |
					 (asked.binaries ? VP_JOIN_BINARIES : 0) |
					 (context->history->has_stored ? VP_JOIN_NO_HISTORY : 0));
	vp_buffer_le32(&payload, asked.stack_hz);
	request(c, VP_RELAY_JOIN, &payload);
	context->access_method = ACCESS_METHOD;
	*state = c;
	return 0;
}

/* The answer to an earlier request of another run may lack the end of a perf map. */
static void note_answer(struct client *c, uint64_t key, uint64_t asked_at)
{
	const struct open_request *open = g_hash_table_lookup(c->open_requests, &key);
	if (open && asked_at >= open->sent_at)
		g_hash_table_remove(c->open_requests, &key);
}

/* RAM and qemu-ga give a WELCOME without CPUs and without an agent's version. */
static void store_access_method(struct client *c, struct vp_cursor payload)
{
	struct vp_welcome welcome;
	bool lacks_agent = c->wants_at_open.tasks && vp_welcome_decode(&payload, &welcome) &&
			   !welcome.cpus && !*welcome.agent_version;
	if (c->has_access_method && lacks_agent == c->owner_lacks_agent)
		return;
	g_autoptr(GString) text = g_string_new(ACCESS_METHOD);
	if (lacks_agent)
		g_string_append_printf(text,
				       ", for kernel names only (that run has no agent in the "
				       "guest; end process %u, so that this one can try for one)",
				       c->owner);
	if (lacks_agent != c->owner_lacks_agent)
		vp_detail_vm(c->context->vm->name, "reached through %s", text->str);
	vp_capture_put_text(c->context->capture, c->context->number, VP_CAPTURE_ACCESS, text->str);
	c->has_access_method = true;
	c->owner_lacks_agent = lacks_agent;
}

/* The owner's history lacks what only a third run wants. A run that has asked for nothing would
 * otherwise get the rest of that without its beginning. */
static void narrow_to_session(struct client *c, struct vp_cursor payload)
{
	struct vp_started started;
	if (!c->context->options.touches_no_guest || !vp_started_decode(&payload, &started))
		return;
	c->wants.tasks = c->wants.tasks && started.flags & VP_START_TASKS;
	c->wants.stack_hz = started.stack_period ? c->wants.stack_hz : 0;
}

static void begin_session(struct client *c)
{
	if (c->context->options.touches_no_guest)
		c->wants = c->wants_at_open;
	c->has_stopped = c->has_heartbeat = c->has_text_offer = false;
	g_hash_table_remove_all(c->open_requests);
	vp_source_claim(c->context);
}

static void note_message(struct client *c, uint16_t type, struct vp_cursor payload)
{
	struct vp_text_piece text;
	if (type == VP_MSG_WELCOME) {
		begin_session(c);
		store_access_method(c, payload);
	} else if (type == VP_MSG_STARTED) {
		narrow_to_session(c, payload);
	} else if (type == VP_CAPTURE_ASKED) {
		c->asked_at = vp_cursor_le64(&payload);
	} else if (type == VP_MSG_FETCHED) {
		note_answer(c, vp_cursor_le32(&payload), c->asked_at);
	} else if (type == VP_MSG_TEXT && vp_text_piece_decode(&payload, &text)) {
		c->has_text_offer = true;
		note_answer(c, text.start, VP_FOREVER);
	} else if (type == VP_MSG_HEARTBEAT) {
		/* A source that can fetch kernel text has said so by its first heartbeat. */
		if (!c->has_heartbeat && !c->has_text_offer)
			vp_source_offer_text(c->context, VP_KERNEL_TEXT_NO_AGENT);
		c->has_heartbeat = true;
		c->all_heartbeats += vp_heartbeat_decode(&payload, &c->last_beat);
	}
}

/* The other run goes on, but this one's capture has to show that it has ended in order. */
static void put_last_heartbeat(const struct client *c)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_heartbeat_encode(
		&(struct vp_heartbeat){ c->last_beat.time, c->last_beat.flags | VP_HEARTBEAT_LAST },
		&payload);
	vp_capture_put(c->context->capture, c->context->number, VP_MSG_HEARTBEAT, payload.data,
		       payload.len);
}

/* This run stores its own records of the host and the VM. */
static bool is_about_guest(uint16_t type)
{
	return type < VP_CAPTURE_VM || type == VP_CAPTURE_CLOCK || type == VP_CAPTURE_ASKED ||
	       type == VP_CAPTURE_PROBLEM || type == VP_CAPTURE_DROPPED;
}

static bool is_noted(uint16_t type)
{
	return type == VP_MSG_WELCOME || type == VP_CAPTURE_ASKED || type == VP_MSG_FETCHED ||
	       type == VP_MSG_TEXT || type == VP_MSG_HEARTBEAT || type == VP_MSG_STARTED;
}

static void take_frame(struct client *c, struct vp_frame *frame)
{
	struct vp_cursor payload;
	struct vp_error ignored;
	c->has_history |= frame->type == VP_RELAY_ALIVE;
	if (!is_about_guest(frame->type))
		return;
	vp_watchdog_feed(c->context->watchdog);
	if (is_noted(frame->type) && vp_deframer_unpack(c->input, frame, &payload, &ignored) == 0)
		note_message(c, frame->type, payload);
	if (frame->type == VP_MSG_HEARTBEAT && c->has_stopped) {
		put_last_heartbeat(c);
		return;
	}
	VP_AUTO_BUFFER narrowed = { 0 };
	frame->vm = c->context->number;
	vp_wants_narrow(c->wants, c->input, frame, &narrowed);
	if (narrowed.len)
		vp_capture_put_packed(c->context->capture, frame->vm, frame->type,
				      vp_buffer_cursor(&narrowed));
}

static void send_requests(struct client *c)
{
	struct vp_fetch_request next;
	while (c->has_history && g_hash_table_size(c->open_requests) < FETCHES_AHEAD &&
	       vp_fetch_queue_take(c->context->fetches, &next)) {
		const struct open_request open = { next.text_size ? next.text_start : next.file,
						   vp_now() };
		g_hash_table_add(c->open_requests, g_memdup2(&open, sizeof(open)));
		VP_AUTO_BUFFER payload = { 0 };
		vp_buffer_le32(&payload, next.file);
		vp_buffer_le64(&payload, next.priority);
		vp_buffer_le64(&payload, next.text_start);
		vp_buffer_le32(&payload, next.text_size);
		request(c, VP_RELAY_FETCH, &payload);
	}
}

/* An agent's channel takes one client, so a guest cannot be taken from a run that is stopped. */
static void check_owner(struct client *c)
{
	bool is_stalled = vp_now() - c->heard_at > OWNER_IS_STALLED;
	if (is_stalled && !c->said_stalled)
		vp_warn_vm(c->context->vm->name,
			   "the virt-perf that follows it is stopped or stuck, so its code stays "
			   "unnamed; continue or end process %u",
			   c->owner);
	c->said_stalled = is_stalled;
}

static int take_in(struct client *c, uint64_t deadline, struct vp_failure *failure)
{
	send_requests(c);
	uint8_t bytes[1 << 16];
	int n = c->transport->receive(c->transport, bytes, sizeof(bytes), deadline,
				      c->context->wake_fd);
	if (n < 0)
		return owner_has_ended(failure);
	c->heard_at = n ? vp_now() : c->heard_at;
	check_owner(c);
	vp_deframer_feed(c->input, bytes, (size_t)n);
	vp_capture_begin_batch(c->context->capture);
	for (struct vp_frame frame; vp_deframer_next(c->input, &frame);)
		take_frame(c, &frame);
	vp_capture_end_batch(c->context->capture);
	vp_deframer_shrink(c->input);
	return vp_deframer_gave_up(c->input)
		       ? vp_fail(failure, VP_RETRY, "the other virt-perf has sent a damaged frame")
		       : 0;
}

static int poll_client(void *state, struct vp_failure *failure)
{
	return take_in(state, vp_now() + VP_RELAY_ALIVE_INTERVAL, failure);
}

static int await(struct client *c, struct vp_failure *failure)
{
	VP_TRY(vp_watchdog_check(c->context->watchdog, failure));
	return take_in(c, vp_now() + VP_WATCHDOG_TICK, failure);
}

/* Takes in what has come already. The owner may send as fast as this reads, so it has a limit. */
static int catch_up(struct client *c, struct vp_failure *failure)
{
	const uint64_t deadline = vp_now() + c->context->options.timeout;
	for (uint64_t heard_at = 0; heard_at != c->heard_at && vp_now() < deadline;) {
		heard_at = c->heard_at;
		VP_TRY(take_in(c, 0, failure));
	}
	return 0;
}

/* The first ALIVE comes after the history. */
static int snapshot(void *state, struct vp_failure *failure)
{
	struct client *c = state;
	vp_watchdog_begin(c->context->watchdog, "waiting for the virt-perf that follows it", 2);
	while (!c->has_history || !c->has_heartbeat)
		VP_TRY(await(c, failure));
	return 0;
}

/* The owner has the same reasons to renew the session, and does so. */
static void leave_renewal_to_owner(void *state)
{
	(void)state;
}

/* The next heartbeat may have been under way already. The one after it covers the present. */
static int stop(void *state, struct vp_failure *failure)
{
	struct client *c = state;
	if (c->context->options.is_endless)
		return 0;
	vp_watchdog_begin(c->context->watchdog, "waiting for its last reports", 1);
	VP_TRY(catch_up(c, failure));
	for (uint64_t before = c->all_heartbeats; c->all_heartbeats - before < 2;)
		VP_TRY(await(c, failure));
	c->wants.stack_hz = 0;
	c->has_stopped = true;
	put_last_heartbeat(c);
	return 0;
}

static int fetch(void *state, struct vp_failure *failure)
{
	struct client *c = state;
	if (c->context->options.is_endless)
		return 0;
	/* The owner drops a client that does not read. Its end matters only if a request is open.
	 */
	catch_up(c, failure);
	send_requests(c);
	if (g_hash_table_size(c->open_requests))
		vp_watchdog_begin(c->context->watchdog,
				  c->wants.binaries ? "fetching its programs and kernel text"
						    : "fetching the symbols of its programs",
				  2);
	for (; g_hash_table_size(c->open_requests); send_requests(c))
		VP_TRY(await(c, failure));
	return 0;
}

const struct vp_source vp_relay_source = {
	.name = "shared",
	.gives = VP_GIVES_ALL,
	.route = VP_VIA_RELAY,
	.probe = probe,
	.open = open_client,
	.snapshot = snapshot,
	.poll = poll_client,
	.renew = leave_renewal_to_owner,
	.stop = stop,
	.fetch = fetch,
	.close = close_client,
};
